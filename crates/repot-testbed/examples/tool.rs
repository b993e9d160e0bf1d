//! Prints the path of a pinned program, which it fetches if it must.

fn main() -> anyhow::Result<()> {
    println!("{}", repot_testbed::tool(&std::env::args().nth(1).unwrap_or_default())?.display());
    Ok(())
}
