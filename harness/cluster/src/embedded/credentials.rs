//! Fresh keys, certificates and a kubeconfig for one cluster, in the current folder.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::Result;
use k8s_openapi::ByteString;
use queueproof_api::KUBECONFIG;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

pub(super) const FRONT_PROXY_NAME: &str = "front-proxy-client";
/// The file with the token that is shown to a manager. It allows little more than to read metrics.
pub(super) const METRICS_TOKEN: &str = "metrics.token";

pub(super) fn write_private(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    Ok(file.write_all(content.as_ref())?)
}

/// Writes `<authority>.crt`, and `<leaf>.crt` and `<leaf>.key` signed by it. The authority's own
/// key is not kept.
fn issue_certificate(authority: &str, leaf: &str, hosts: &[&str]) -> Result<String> {
    let named = |name: &str, hosts: &[&str]| {
        let mut params =
            CertificateParams::new(Vec::from_iter(hosts.iter().map(|it| it.to_string())))?;
        params.distinguished_name.push(DnType::CommonName, name);
        anyhow::Ok(params)
    };
    let mut params = named(authority, &[])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    write_private(format!("{authority}.crt"), issuer.pem())?;
    write_private(format!("{leaf}.crt"), named(leaf, hosts)?.signed_by(&key, &issuer)?.pem())?;
    write_private(format!("{leaf}.key"), key.serialize_pem())?;
    Ok(issuer.pem())
}

pub(super) fn write(port: u16) -> Result<()> {
    let hosts = ["127.0.0.1", "localhost", "kubernetes.default.svc"];
    let authority = issue_certificate("ca", "apiserver", &hosts)?;
    // Without these, Kueue's aggregated API answers 403 and stays unavailable.
    issue_certificate("front-proxy-ca", FRONT_PROXY_NAME, &[])?;
    let signer = KeyPair::generate()?;
    write_private("service-accounts.key", signer.serialize_pem())?;
    write_private("service-accounts.pub", signer.public_key_pem())?;

    let token = hex::encode(queueproof_host::random_secret()?);
    let reader = hex::encode(queueproof_host::random_secret()?);
    let users = format!(
        "{token},queueproof,queueproof,system:masters\n{reader},metrics,metrics,system:monitoring\n"
    );
    write_private("tokens.csv", users)?;
    write_private(METRICS_TOKEN, reader)?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "queueproof", "cluster": {
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority-data": ByteString(authority.into_bytes()),
        }}],
        "users": [{"name": "queueproof", "user": {"token": token}}],
        "contexts": [{"name": "queueproof", "context": {"cluster": "queueproof", "user": "queueproof"}}],
        "current-context": "queueproof",
    });
    write_private(KUBECONFIG, serde_json::to_vec_pretty(&kubeconfig)?)
}
