//! Upgrades as input: planned on a snapshot, with their files in a folder or in a registry.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ values.name }}'} }\n";

/// The exit status, and all that it said.
fn plan(folder: &Path, steps: Value, format: &str) -> (i32, String) {
    let spec = json!({"values": {"name": "one"}, "steps": steps});
    let upgrade =
        json!({"apiVersion": "repot.dev/v1alpha1", "kind": "Upgrade", "metadata": {"name": "up"}, "spec": spec});
    fs::write(folder.join("up.json"), upgrade.to_string()).unwrap();
    fs::write(folder.join("nodes.yaml"), "{apiVersion: v1, kind: Node, metadata: {name: one}}").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_repot"));
    command.env_clear().env("DOCKER_CONFIG", folder).args(["plan", "-o", format]);
    let output = command
        .arg("-f")
        .arg(folder.join("up.json"))
        .arg("--snapshot")
        .arg(folder.join("nodes.yaml"))
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_fault_of_any_step_is_refused_as_input() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("empty")).unwrap();
    fs::write(folder.path().join("typo.yaml"), MAP.replace("values.name", "values.nmae")).unwrap();
    let wait = json!({"apiVersion": "v1", "kind": "Node", "name": "one", "cel": "1 +"});
    for (mut step, expected) in [
        (
            json!({"manifests": {"files": ["typo.yaml"], "template": true}}),
            "step a: typo.yaml: line 1: undefined value",
        ),
        (json!({"manifests": {"files": ["absent.yaml"]}}), "absent.yaml: cannot be read"),
        (json!({"manifests": {"files": ["empty"]}}), "holds no .yaml, .yml or .json file"),
        (json!({"manifests": {"inline": "# nothing"}}), "step a: it has no manifests"),
        (json!({"manifests": {"inline": "apiVersion:\u{a0} v1\nkind: Pod\n"}}), "line 1: holds a no-break space"),
        (json!({"manifests": {"bundle": "empty"}}), "needs the step's `version`"),
        (json!({"manifests": {"inline": MAP, "onlyIfInstaled": true}}), "did you mean `onlyIfInstalled`"),
        (json!({"manifests": {"inline": MAP}, "approval": {}}), "give exactly one of"),
        (json!({"wait": wait}), "step a: wait.cel: "),
    ] {
        step["name"] = json!("a");
        let (code, said) = plan(folder.path(), json!([step]), "text");
        assert!(code == 2 && said.contains(expected), "{code}: {said}");
    }
}

#[test]
fn the_graph_is_drawn_with_its_critical_path() {
    let steps = json!([{"name": "end", "after": ["slow", "quick"], "approval": {}}, {"name": "quick", "approval": {}}, {"name": "slow", "manifests": {"inline": MAP}}]);
    let folder = tempfile::tempdir().unwrap();
    let [dot, mermaid] = ["dot", "mermaid"].map(|format| plan(folder.path(), steps.clone(), format).1);
    assert!(dot.contains("\"slow\" -> \"end\" [style=bold];\n  \"quick\" -> \"end\";"), "{dot}");
    assert!(mermaid.ends_with("s2[\"end (approval)\"]\n  s1 ==> s2\n  s0 --> s2\n"), "{mermaid}");
}

/// It wants a token that takes a login, and keeps its blobs on another host, which refuses any credentials.
fn registry(archive: Vec<u8>, digest: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let login = head.iter().find_map(|line| line.strip_prefix("authorization: "));
            let manifest = |digest: &str| json!({"layers": [{"digest": digest}]}).to_string().into_bytes();
            let (status, body): (String, Vec<u8>) = match (head[0].split(' ').nth(1).unwrap(), login) {
                ("/token?service=it", Some("Basic bWU6cHc=")) => ("200 OK".into(), br#"{"token": "pass"}"#.into()),
                ("/elsewhere", None) => ("200 OK".into(), archive.clone()),
                ("/v2/team/release/manifests/good", Some("Bearer pass")) => ("200 OK".into(), manifest(&digest)),
                ("/v2/team/release/manifests/forged", Some("Bearer pass")) => ("200 OK".into(), manifest("sha256:00")),
                (path, Some("Bearer pass")) if path.contains("/blobs/") => {
                    (format!("307 Go\r\nlocation: http://{address}/elsewhere"), vec![])
                }
                _ => (
                    format!("401 No\r\nwww-authenticate: Bearer realm=\"http://{address}/token\",service=\"it\""),
                    vec![],
                ),
            };
            let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.into_bytes(), body].concat()).unwrap();
        }
    });
    format!("oci://{address}/team/release")
}

#[test]
fn a_bundle_is_read_from_a_folder_or_pulled_from_a_registry_and_checked() {
    let folder = tempfile::tempdir().unwrap();
    for (version, text) in [("v1", MAP), ("v2", "kind: Broken")] {
        fs::create_dir_all(folder.path().join("release/dns").join(version)).unwrap();
        fs::write(folder.path().join("release/dns").join(version).join("map.yaml"), text).unwrap();
    }
    let tool = |line: &str| Command::new("sh").args(["-c", line]).current_dir(&folder).output().unwrap().stdout;
    let digest = String::from_utf8(tool("tar czf layer release && sha256sum layer")).unwrap();
    let repository = registry(tool("cat layer"), format!("sha256:{}", &digest[..64]));
    let attempt = |bundle: &str, version: &str, code: i32, expected: &str| {
        let said = plan(
            folder.path(),
            json!([{"name": "dns", "version": version, "manifests": {"bundle": bundle, "template": true}}]),
            "text",
        );
        assert!(said.0 == code && said.1.contains(expected), "{bundle} {version}: {said:?}");
    };
    attempt(&format!("{repository}:good"), "v1", 1, "denies access");
    let host = repository.split('/').nth(2).unwrap();
    fs::write(folder.path().join("config.json"), json!({"auths": {host: {"auth": "bWU6cHc="}}}).to_string()).unwrap();
    for bundle in ["release", &format!("{repository}:good")] {
        attempt(bundle, "v1", 0, "is clear");
        attempt(bundle, "v2", 2, "map.yaml: line 1: apiVersion: is missing");
        attempt(bundle, "v3", 2, "dns/v3");
    }
    attempt(&format!("{repository}:forged"), "v1", 1, "what was sent is not sha256:00");
}
