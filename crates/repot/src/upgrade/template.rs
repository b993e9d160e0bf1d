//! From the texts of a step to its objects.
//!
//! A template's output holds a token in place of each piece of text. The tokens are replaced only after the YAML has
//! been parsed, so no value can change the structure.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use repot_api::upgrade::{Step, UpgradeSpec};
use repot_core::graph::Graph;
use repot_core::graph::objects::{self, reference};
use repot_core::model::Version;
use repot_core::prose::excerpt;
use serde_json::{Value, json};

use super::action::Fault;
use super::sources::Texts;
use crate::api::{Api, CallError};
use crate::input::parse_manifests;

/// From Unicode's private area.
const OPEN: char = '\u{e000}';
const CLOSE: char = '\u{e001}';
/// Ends a loop that would not.
const FUEL: u64 = 2_000_000;

/// Asked afresh, since an earlier step may have changed it.
pub async fn server_version(api: &Api) -> Result<Option<Version>, CallError> {
    Ok(api.object("/version").await?.and_then(|info| Version::parse(info["gitVersion"].as_str()?)))
}

/// In the order in which they are applied.
pub fn objects(texts: Texts, graph: &Graph, index: usize, current: Option<Version>) -> Result<Vec<Value>, Fault> {
    let (mut all, step) = (Vec::new(), &graph.spec.steps[index]);
    let names = names(&graph.spec, step, graph.origins[index].version.as_deref(), current);
    for (name, text) in texts {
        let (text, pieces) = match step.manifests.as_ref().is_some_and(|source| source.template) {
            true => render(&text, &names).map_err(|why| Fault::Invalid(format!("{name}: {why}")))?,
            false => (text, Vec::new()),
        };
        let parsed = parse_manifests(&name, text).map_err(|error| Fault::Invalid(error.to_string()))?;
        all.extend(parsed.into_iter().map(|object| if pieces.is_empty() { object } else { filled(object, &pieces) }));
    }
    let mut seen = BTreeSet::new();
    if let Some(again) = all.iter().find(|it| !seen.insert((objects::group_and_kind(it).0, reference(it)))) {
        return Err(Fault::Invalid(format!("{} is given twice", reference(again))));
    }
    if all.is_empty() {
        return Err(Fault::Invalid("it has no manifests".into()));
    }
    all.sort_by_key(objects::rank);
    Ok(all)
}

/// What is not known is left out, so that its use is an error.
fn names(spec: &UpgradeSpec, step: &Step, target: Option<&str>, current: Option<Version>) -> Value {
    let known = |mut map: Value| {
        map.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        map
    };
    let current = current.map(|version| version.to_string());
    known(json!({
        "values": spec.values,
        "version": target,
        "step": known(json!({"name": step.name, "version": step.version})),
        "cluster": known(json!({"name": step.cluster.as_ref().or(spec.cluster_name.as_ref()), "currentVersion": current, "targetVersion": target})),
    }))
}

fn render(text: &str, names: &Value) -> Result<(String, Vec<Value>), String> {
    let (mut environment, pieces) = (Environment::new(), Arc::new(Mutex::new(Vec::new())));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().map_err(|it| it.to_string())?);
    let kept = pieces.clone();
    environment.set_formatter(move |out, _, value| {
        let broken = || Error::new(ErrorKind::InvalidOperation, "this cannot be written into a manifest");
        let (mut pieces, json) =
            (kept.lock().map_err(|_| broken())?, serde_json::to_value(value).map_err(|_| broken())?);
        if matches!(value.kind(), ValueKind::Bool | ValueKind::Number | ValueKind::None) {
            return Ok(write!(out, "{json}")?);
        }
        // What a block has captured holds tokens already.
        let piece = filled(json, &pieces);
        pieces.push(piece);
        Ok(write!(out, "{OPEN}{}{CLOSE}", pieces.len() - 1)?)
    });
    let rendered = environment.render_str(text, Serde(names)).map_err(|error| {
        let line = error.line().unwrap_or(1);
        let source =
            excerpt(text.lines().nth(line - 1).and_then(|it| Some(&it[it.find('{')?..])).unwrap_or_default(), 120);
        format!("line {line}: {} in `{source}`", error.detail().map_or(error.kind().to_string(), Into::into))
    })?;
    Ok((rendered, pieces.lock().map(|it| it.clone()).unwrap_or_default()))
}

fn filled(value: Value, pieces: &[Value]) -> Value {
    let piece = |number: &str| pieces.get(number.parse::<usize>().ok()?);
    let fill = |text: &str| {
        let mut parts = text.split(OPEN);
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |done, part| match part.split_once(CLOSE).and_then(|(it, rest)| Some((piece(it)?, rest))) {
            Some((Value::String(piece), rest)) => done + piece + rest,
            Some((piece, rest)) => done + &piece.to_string() + rest,
            None => done + &format!("{OPEN}{part}"),
        })
    };
    match value {
        // A list or a map that stands alone stays one.
        Value::String(text) => {
            let whole = text.strip_prefix(OPEN).and_then(|rest| piece(rest.strip_suffix(CLOSE)?));
            whole.cloned().unwrap_or_else(|| fill(&text).into())
        }
        Value::Array(items) => items.into_iter().map(|item| filled(item, pieces)).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, field)| (fill(&key), filled(field, pieces))).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: v1\nkind: Thing\nmetadata: {name: one}\n";

    fn read(text: &str, template: bool, values: Value) -> Result<Vec<Value>, String> {
        let step = json!({"name": "dns", "manifests": {"inline": "", "template": template}});
        let spec: UpgradeSpec =
            serde_json::from_value(json!({"version": "1.34", "values": values, "steps": [step]})).unwrap();
        objects(vec![("file".into(), text.into())], &Graph::new("up", spec).unwrap(), 0, Version::parse("v1.33.2"))
            .map_err(|it| it.to_string())
    }

    #[test]
    fn a_value_stays_text_wherever_it_stands() {
        let body = "data:\n  plain: {{ values.it }}\n  double: \"<{{ values.it }}>\"\n  single: '{{ values.it | safe }}'\n  block: |\n    {{ values.it }}\n  {{ values.it }}: key\n";
        for it in ["a\"b'c", "x\n---\nkind: Secret", "a: b # c", "{{ 1 }}", "true", "0644", "[1]", "\\"] {
            let all = read(&format!("{HEAD}{body}"), true, json!({"it": it})).unwrap();
            let expected =
                json!({"plain": it, "double": format!("<{it}>"), "single": it, "block": format!("{it}\n"), it: "key"});
            assert_eq!((all.len(), &all[0]["data"]), (1, &expected));
        }
    }

    #[test]
    fn numbers_lists_and_the_clusters_versions_can_be_used() {
        let body = "spec: [{{ values.n + 1 }}, '{{ values.n }}', {{ values.on }}, {{ values.list }}, {{ cluster.currentVersion }}-{{ version }}]";
        let all = read(&format!("{HEAD}{body}"), true, json!({"n": 2, "on": true, "list": ["a"]})).unwrap();
        assert_eq!(all[0]["spec"], json!([3, "2", true, ["a"], "1.33-1.34"]));
    }

    #[test]
    fn a_fault_names_its_line() {
        for (body, expected) in [
            ("a: {{ values.typo }}", "file: line 4: undefined value in `{{ values.typo }}`"),
            ("a: {{ step.version }}", "file: line 4: undefined value"),
            ("a: {{ 1 +", "file: line 4: "),
            ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "file: line 4: "),
            ("---\napiVersion: v1\nkind: Thing", "file: line 5: metadata.name: is missing"),
            (&format!("---\n{HEAD}"), "Thing one is given twice"),
        ] {
            let error = read(&format!("{HEAD}{body}"), true, json!({})).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
        assert_eq!(read("# nothing\n---\n", false, json!({})).unwrap_err(), "it has no manifests");
    }

    #[test]
    fn files_read_as_kubectl_reads_them() {
        let body = "spec: [0644, 0o644, 0x10, 1_000, -7, 2.0, 1.5, yes, '0644', 1.2.3, 2026-01-02, 100m, '{{ a }}', ~]";
        let expected =
            json!([420, 420, 16, 1000, -7, 2, 1.5, true, "0644", "1.2.3", "2026-01-02", "100m", "{{ a }}", null]);
        assert_eq!(read(&format!("{HEAD}{body}"), false, json!({})).unwrap()[0]["spec"], expected);
        let object = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a", "uid": "1"}});
        let stream =
            format!("{}\n{}", json!({"kind": "List", "items": [object("Pod"), object("Secret")]}), object("Namespace"));
        let all = read(&stream, false, json!({})).unwrap();
        assert_eq!(all.iter().map(|it| &it["kind"]).collect::<Vec<_>>(), ["Namespace", "Secret", "Pod"]);
        assert_eq!(all[0]["metadata"], json!({"name": "a"}));
    }
}
