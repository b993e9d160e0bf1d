//! The credentials for a registry, where docker and oras keep them.

use std::path::PathBuf;
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::refused;
use crate::CloudError;

/// The value of an `Authorization` header, if there is a login.
pub(super) async fn basic(host: &str) -> Result<Option<String>, CloudError> {
    let folder =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let text = folder.and_then(|folder| std::fs::read(folder.join("config.json")).ok()).unwrap_or_default();
    let config: Value = serde_json::from_slice(&text).unwrap_or_default();
    let host = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    if let Some(login) = config["auths"][host]["auth"].as_str().filter(|login| !login.is_empty()) {
        return Ok(Some(format!("Basic {login}")));
    }
    let Some(helper) = config["credHelpers"][host].as_str().or(config["credsStore"].as_str()) else { return Ok(None) };
    let program = format!("docker-credential-{helper}");
    let answer =
        ask(&program, host).await.map_err(|error| refused(format!("{program} does not run: {}", error.kind())))?;
    let login = answer["Username"].as_str().zip(answer["Secret"].as_str());
    Ok(login.map(|(user, secret)| format!("Basic {}", STANDARD.encode(format!("{user}:{secret}")))))
}

async fn ask(program: &str, host: &str) -> std::io::Result<Value> {
    let mut child =
        tokio::process::Command::new(program).arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(host.as_bytes()).await?;
    }
    Ok(serde_json::from_slice(&child.wait_with_output().await?.stdout).unwrap_or_default())
}
