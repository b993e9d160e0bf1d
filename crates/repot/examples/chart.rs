//! Writes the generated files of the Helm chart.

fn main() -> std::io::Result<()> {
    let chart = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/repot");
    repot::installation::generated_files()
        .into_iter()
        .try_for_each(|(path, text)| std::fs::write(chart.join(path), text))
}
