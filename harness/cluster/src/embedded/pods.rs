//! The recorder's way to the log and the metrics of a manager that runs in a sandbox.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::future::LocalBoxFuture;
use hyper::{
    Request,
    header::{AUTHORIZATION, HOST},
};
use queueproof_model::object::Object;
use queueproof_recorder::Pods;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use serde_json::Value;
use tokio_rustls::TlsConnector;

use super::{
    agent::{connect, pod_log},
    credentials::METRICS_TOKEN,
};
use crate::proxying;

const METRICS_PORT: u16 = 8443;

pub(crate) struct Sandboxes {
    /// The cluster's own folder.
    pub(crate) folder: PathBuf,
    pub(crate) logs: PathBuf,
}

impl Pods for Sandboxes {
    fn log_file(&self, pod: &Value) -> PathBuf {
        pod_log(&self.logs, pod.namespace(), pod.name())
    }

    fn metrics<'a>(&'a self, pod: &'a Value) -> LocalBoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let stream = connect(&self.folder, pod, METRICS_PORT).await;
            let stream =
                stream.with_context(|| format!("nothing listens on port {METRICS_PORT}"))?;
            let config = ClientConfig::builder_with_provider(queueproof_host::use_ring())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate))
                .with_no_client_auth();
            let stream = TlsConnector::from(Arc::new(config))
                .connect("localhost".try_into()?, stream)
                .await?;
            let token = fs::read_to_string(self.folder.join(METRICS_TOKEN))?;
            let request = Request::get("/metrics")
                .header(HOST, "localhost")
                .header(AUTHORIZATION, format!("Bearer {token}"));
            let answer = proxying::send(stream, request.body(Default::default())?).await?;
            ensure!(answer.status().is_success(), "it answers {}", answer.status());
            Ok(reqwest::Response::from(answer.map(reqwest::Body::wrap)).text().await?)
        })
    }
}

/// The manager makes up its certificate when it starts. The socket, which is in a private folder and
/// leads only into that manager's sandbox, already says who answers.
#[derive(Debug)]
struct AnyCertificate;

type Verified = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verified {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verified {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        queueproof_host::use_ring().signature_verification_algorithms.supported_schemes()
    }
}
