//! Input that is too large or too deep.

use std::fs::File;
use std::path::Path;

use repot::input::{limits, read_document, read_snapshot};

use crate::program::{Ended, Home, REPOT};

fn refusals(path: &Path) -> [String; 2] {
    [read_document(path).unwrap_err().to_string(), read_snapshot(path).unwrap_err().to_string()]
}

#[track_caller]
fn assert_refused(content: &str, expected: &str) {
    for refusal in refusals(&Home::new().write("input", content)) {
        assert!(refusal.contains(expected), "{refusal}");
    }
}

fn nested(depth: usize) -> String {
    format!("{}{}", "[".repeat(depth), "]".repeat(depth))
}

#[test]
fn a_file_that_is_too_large_is_refused_unread() {
    let home = Home::new();
    let path = home.path().join("sparse");
    File::create(&path).unwrap().set_len(limits::SNAPSHOT.bytes + 1).unwrap();
    let [document, snapshot] = refusals(&path);
    assert!(document.ends_with("the input is larger than the limit of 4 MiB"), "{document}");
    assert!(snapshot.ends_with("the input is larger than the limit of 16 GiB"), "{snapshot}");
}

#[test]
fn one_endless_value_is_refused() {
    let (home, value) = (Home::new(), "x".repeat(limits::OBJECT.bytes as usize + 1));
    for content in [format!(r#"{{"items": [{{"a": "{value}"#), value] {
        let refusal = read_snapshot(&home.write("input", content)).unwrap_err().to_string();
        assert!(refusal.ends_with("is larger than the limit of 16 MiB"), "{refusal}");
    }
}

#[test]
fn nesting_is_read_up_to_the_limit_and_no_further() {
    let home = Home::new();
    for form in [r#"{"kind": "List", "items": [{"kind": "Other", "a": DEEP}]}"#, "kind: Other\na: DEEP"] {
        let at_depth = |depth| read_snapshot(&home.write("input", form.replace("DEEP", &nested(depth - 1))));
        at_depth(limits::DEPTH).unwrap();
        assert!(at_depth(limits::DEPTH + 1).unwrap_err().to_string().ends_with("the limit of 100 levels"));
    }
}

#[test]
fn deep_nesting_is_refused_in_every_notation() {
    let indented: String = (0..1000).map(|level| format!("{}a:\n", " ".repeat(level))).collect();
    let deep = nested(100_000);
    for content in
        [format!(r#"{{"a": {deep}}}"#), format!("a: {deep}"), format!("a:\n{}", "- ".repeat(100_000)), indented]
    {
        assert_refused(&content, "nested deeper than the limit of 100 levels");
    }
}

#[test]
fn aliases_cannot_get_round_the_limits() {
    let levels = |width| (1..200).map(move |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width)));
    let chain = |width| format!("a0: &a0 x\n{}", levels(width).collect::<String>());
    assert_refused(&chain(9), "with its aliases expanded, is larger than the limit of 16 MiB");
    assert_refused(&chain(1), "nested deeper than the limit of 100 levels");
    assert_refused("a: &a [*a]", "an alias refers to something that holds it");
    let many =
        format!("kind: List\nitems:\n- &a {{kind: Other, a: {}}}\n{}", "x".repeat(100_000), "- *a\n".repeat(3000));
    let refusal = read_snapshot(&Home::new().write("input", many)).unwrap_err().to_string();
    assert!(refusal.ends_with("what the aliases stand for is larger than the limit of 256 MiB"), "{refusal}");
}

/// The kernel ends a process that goes past either cap, whatever else the machine is doing.
#[test]
fn the_program_refuses_a_bomb_within_256_mib_and_10_seconds_of_cpu() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let bomb = format!("a0: &a0 x\n{}", levels.collect::<String>());
    let home = Home::new();
    for content in [bomb, format!("a: {}", nested(1_000_000)), format!(r#"{{"a": "{}"}}"#, "x".repeat(40 << 20))] {
        home.write("input", content);
        for arguments in
            ["plan -f input", "plan --from a --to b --snapshot input", "db -f input", "install --values input"]
        {
            let mut capped = home.command("/bin/sh", "-c");
            capped.args([r#"ulimit -d 262144 && ulimit -t 10 && exec "$@""#, "sh", REPOT]).args(arguments.split(' '));
            let refusal = Ended::from(capped.output().unwrap()).sentence(2);
            assert!(refusal.contains("the limit of"), "{arguments}: {refusal}");
        }
    }
}
