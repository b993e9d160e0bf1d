fn main() -> std::process::ExitCode {
    repot::cli::main()
}
