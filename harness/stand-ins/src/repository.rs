//! A web server whose files are the ConfigMaps of its namespace. With the right files it is a Helm
//! repository and an OCI registry.

use anyhow::Result;
use http_body_util::Full;
use hyper::{Response, body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config};
use tokio::net::TcpListener;

pub const PORT: u16 = 8000;
/// The key in `binaryData`. Each key in `data` is a header.
pub const BODY: &str = "body";

/// The ConfigMap that holds a path.
pub fn name_of(path: &str) -> String {
    let plain = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' };
    format!("file{}", path.trim_end_matches('/').chars().map(plain).collect::<String>())
}

pub async fn serve() -> Result<()> {
    let files = Api::<ConfigMap>::default_namespaced(Client::try_from(Config::incluster_env()?)?);
    // It runs only in a pod, with a network of its own.
    let listener = TcpListener::bind(("0.0.0.0", PORT)).await?;
    loop {
        let (stream, files) = (listener.accept().await?.0, files.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| answer(&files, name_of(request.uri().path())));
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
        });
    }
}

async fn answer(files: &Api<ConfigMap>, name: String) -> Result<Response<Full<Bytes>>> {
    let Some(file) = files.get_opt(&name).await? else {
        return Ok(Response::builder().status(404).body(Full::default())?);
    };
    let headers = file.data.into_iter().flatten();
    let response = headers.fold(Response::builder(), |it, (name, value)| it.header(name, value));
    let body = file.binary_data.unwrap_or_default().remove(BODY).unwrap_or_default();
    Ok(response.body(body.0.into())?)
}
