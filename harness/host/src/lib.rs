//! What the other crates need of this machine: child processes, private files, and waits.

pub mod owned_folder;
pub mod private;
pub mod process;
pub mod socket;
#[cfg(feature = "test-server")]
pub mod test_server;
pub mod wait;

/// rustls needs one provider for the process, and another user of it may have chosen already.
/// ring is the one that kube uses, and unlike the default it builds with a C compiler alone.
#[allow(deprecated)]
pub fn use_ring() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    let ring = rustls::crypto::ring::default_provider();
    let _ = ring.clone().install_default();
    ring.into()
}

pub fn random_secret() -> anyhow::Result<[u8; 32]> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
    Ok(secret)
}

/// One of our variables, if it is set to something.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(format!("QUEUEPROOF_{name}")).filter(|it| !it.is_empty());
    value.map(|it| it.to_string_lossy().into_owned())
}
