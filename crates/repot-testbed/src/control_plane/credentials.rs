//! A throwaway certificate authority, and kubeconfigs for its users.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use serde_json::json;

pub(super) struct Credentials {
    authority: CertifiedIssuer<'static, KeyPair>,
    folder: PathBuf,
    server: SocketAddr,
}

impl Credentials {
    /// Writes the keys and certificates that an API server at `server` needs.
    pub fn create(folder: &Path, server: SocketAddr) -> Result<Self> {
        let mut params = subject("testbed-ca", &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        fs::write(folder.join("ca.crt"), authority.pem())?;

        let key = KeyPair::generate()?;
        let certificate = subject("kube-apiserver", &[server.ip().to_string()])?.signed_by(&key, &authority)?;
        fs::write(folder.join("server.crt"), certificate.pem())?;
        fs::write(folder.join("server.key"), key.serialize_pem())?;

        let key = KeyPair::generate()?;
        fs::write(folder.join("accounts.key"), key.serialize_pem())?;
        fs::write(folder.join("accounts.pub"), key.public_key_pem())?;
        Ok(Self { authority, folder: folder.to_owned(), server })
    }

    pub fn kubeconfig(&self, user: &str, group: Option<&str>) -> Result<PathBuf> {
        let mut params = subject(user, &[])?;
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.authority)?;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
            "clusters": [{"name": "testbed", "cluster": {
                "server": format!("https://{}", self.server),
                "certificate-authority-data": BASE64_STANDARD.encode(self.authority.pem()),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(certificate.pem()),
                "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
            }}],
        });
        let path = self.folder.join(format!("{}.kubeconfig", user.replace(['/', ':'], "_")));
        fs::write(&path, config.to_string())?;
        Ok(path)
    }
}

fn subject(name: &str, addresses: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(addresses)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
