//! The throw-away authority behind the served addresses, and how the sandbox comes to trust it.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject},
};
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio_rustls::TlsAcceptor;

/// Where the sandbox sees all the authorities that it trusts.
const BUNDLE: &str = "/run/queueproof/authorities.pem";
/// Go and OpenSSL read the first. Each of the others overrides it for some program.
const VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];
/// Programs that use GnuTLS, as Debian's wget does, read no variable.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub(super) struct Trust {
    /// Shows a certificate for the served hosts.
    pub(super) acceptor: TlsAcceptor,
    /// The system's authorities and the user's own.
    pub(super) others: Vec<CertificateDer<'static>>,
    bundle: NamedTempFile,
}

impl Trust {
    /// The authority's key signs once, and is never written. `variables` are the script's own.
    pub(super) fn new(hosts: BTreeSet<String>, variables: &[(String, PathBuf)]) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "queueproof's sandbox");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let (mut own, key) = (CertificateParams::new(Vec::from_iter(hosts))?, KeyPair::generate()?);
        own.distinguished_name.push(DnType::CommonName, "queueproof's proxy");
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python insists on it.
        own.use_authority_key_identifier_extension = true;
        let chain = vec![own.signed_by(&key, &authority)?.der().clone()];
        let config = ServerConfig::builder_with_provider(queueproof_host::use_ring())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;

        let (others, bundle) = (trusted_already(variables), NamedTempFile::new()?);
        let all = others.iter().chain([authority.der()]);
        let all = Vec::from_iter(all.map(|it| pem::Pem::new("CERTIFICATE", it.to_vec())));
        fs::write(&bundle, pem::encode_many(&all))?;
        Ok(Self { acceptor: Arc::new(config).into(), others, bundle })
    }

    /// Adds to bubblewrap's options, after the mounts that these lie over.
    pub(super) fn show(&self, bubblewrap: &mut Command) {
        let system = SYSTEM_BUNDLES.iter().filter_map(|it| Path::new(it).canonicalize().ok());
        for place in BTreeSet::from_iter(system.chain([BUNDLE.into()])) {
            bubblewrap.arg("--ro-bind").arg(self.bundle.path()).arg(place);
        }
        bubblewrap.args(VARIABLES.iter().flat_map(|name| ["--setenv", name, BUNDLE]));
    }
}

fn trusted_already(variables: &[(String, PathBuf)]) -> Vec<CertificateDer<'static>> {
    let given = variables.iter().filter(|it| VARIABLES.contains(&&*it.0)).map(|it| it.1.clone());
    let inherited = VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
    let files = given.chain(inherited).chain(SYSTEM_BUNDLES.map(PathBuf::from));
    let files = BTreeSet::from_iter(files.filter_map(|it| it.canonicalize().ok()));
    let texts = Vec::from_iter(files.iter().flat_map(fs::read));
    let mut all = rustls_native_certs::load_native_certs().certs;
    all.extend(texts.iter().flat_map(|it| CertificateDer::pem_slice_iter(it).flatten()));
    all.sort_by(|a, b| a[..].cmp(b));
    all.dedup();
    all
}
