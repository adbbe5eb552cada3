//! The admission and conversion webhooks, and their certificate.

use std::sync::Arc;

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{
    cluster::{Cluster, items, text},
    convert::convert,
    generation::{CONVERTED, GROUP, Generation, plural},
    jobs::QUEUE_LABEL,
    quota,
};

/// The port opens, and so the pod is ready, only once the API server trusts the certificate.
pub(crate) async fn serve(cluster: &Cluster, queues_spark: bool) -> Result<()> {
    let secret = certificate(cluster).await?;
    trust(cluster, &secret["ca.crt"]).await?;
    let pem = |key: &str| serde_json::from_value::<ByteString>(secret[key].clone());
    let chain = vec![CertificateDer::from_pem_slice(&pem("tls.crt")?.0)?];
    let key = PrivateKeyDer::from_pem_slice(&pem("tls.key")?.0)?;
    let provider = CryptoProvider::get_default().context("the process has no TLS provider")?;
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let tls =
        TlsAcceptor::from(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?));
    // It runs only in a pod, with a network of its own, and a kubelet probes the pod's address.
    let listener = TcpListener::bind("0.0.0.0:9443").await?;
    let generation = cluster.generation;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let handshake = tls.accept(stream);
        tokio::spawn(async move {
            let service = service_fn(|request| answer(generation, queues_spark, request));
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
        });
    }
}

/// Old and new managers serve side by side during an upgrade, so they share one through a Secret.
async fn certificate(cluster: &Cluster) -> Result<Value> {
    let secret = cluster.get("Secret", &cluster.home, "kueue-webhook-server-cert").await?;
    let secret = secret.context("the chart's Secret is missing")?;
    if !secret["data"]["tls.crt"].is_null() {
        return Ok(secret["data"].clone());
    }
    let host = format!("kueue-webhook-service.{}.svc", cluster.home);
    let made = rcgen::generate_simple_self_signed([host])?;
    let certificate = ByteString(made.cert.pem().into());
    let data = json!({"ca.crt": certificate, "tls.crt": certificate, "tls.key": ByteString(made.signing_key.serialize_pem().into())});
    cluster.patch(&secret, json!({"data": data})).await?;
    Ok(data)
}

async fn trust(cluster: &Cluster, authority: &Value) -> Result<()> {
    let name = "kueue-mutating-webhook-configuration";
    let hooks = cluster.get("MutatingWebhookConfiguration", "", name).await?;
    let mut hooks = hooks.context("the chart's webhook configuration is missing")?;
    hooks["webhooks"][0]["clientConfig"]["caBundle"] = authority.clone();
    cluster.patch(&hooks, json!({"webhooks": hooks["webhooks"]})).await?;
    for kind in CONVERTED {
        let name = format!("{}.{GROUP}", plural(kind));
        let crd = cluster.get("CustomResourceDefinition", "", &name).await?;
        let patch =
            json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": authority}}}}});
        cluster.patch(&crd.context("a CRD is missing")?, patch).await?;
    }
    Ok(())
}

async fn answer(
    generation: Generation,
    queues_spark: bool,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>> {
    let path = request.uri().path().to_owned();
    let mut review: Value =
        serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let request = review["request"].take();
    review["response"] = match path.as_str() {
        "/admit" => admit(&request["object"], queues_spark),
        "/convert" if generation == Generation::Bridge => {
            let converted = items(&request["objects"])
                .map(|it| convert(it.clone(), text(&request["desiredAPIVersion"])));
            json!({"result": {"status": "Success"}, "convertedObjects": converted.collect::<Value>()})
        }
        _ => return Ok(Response::builder().status(StatusCode::NOT_FOUND).body(Full::default())?),
    };
    review["response"]["uid"] = request["uid"].clone();
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(review.to_string().into())?)
}

fn admit(object: &Value, queues_spark: bool) -> Value {
    let has_limit =
        |(_, it): (_, &Value)| !it["borrowingLimit"].is_null() || !it["lendingLimit"].is_null();
    if object["kind"] == "Cohort"
        && quota::parent(object).is_none()
        && quota::declared(object).any(has_limit)
    {
        return json!({"allowed": false, "status": {"code": 403, "message": "a Cohort with limits needs a parent"}});
    }
    let is_job = object["kind"] == "Job" || queues_spark && object["kind"] == "SparkApplication";
    if is_job && !object["metadata"]["labels"][QUEUE_LABEL].is_null() {
        let suspend = json!([{"op": "add", "path": "/spec/suspend", "value": true}]);
        return json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(suspend.to_string().into())});
    }
    json!({"allowed": true})
}
