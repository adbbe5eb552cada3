//! The few calls of etcd's gRPC API that the recorder needs. They are declared here because the
//! `etcd-client` crate cannot be built without `protoc`.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::Result;
use futures::{StreamExt, stream};
use hyper::http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use queueproof_host::socket::{Socket, Stream};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::{
    Request, Streaming,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

pub enum EtcdAddress {
    Socket(Socket),
    Tls(EtcdOverTls),
}

/// The certificates and the key are PEM.
#[derive(Serialize, Deserialize)]
pub struct EtcdOverTls {
    pub address: SocketAddr,
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl EtcdAddress {
    async fn dial(&self) -> Result<Box<dyn Stream>> {
        let EtcdOverTls { address, authority, certificate, key } = match self {
            Self::Socket(socket) => return Ok(Box::new(socket.connect().await?)),
            Self::Tls(tls) => tls,
        };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
        let mut config = ClientConfig::builder_with_provider(queueproof_host::use_ring())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(key.as_bytes())?,
            )?;
        config.alpn_protocols = vec![b"h2".into()];
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let connector = TlsConnector::from(Arc::new(config));
        Ok(Box::new(connector.connect(address.ip().into(), stream).await?))
    }
}

#[derive(Message)]
struct RangeRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
}

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(message, repeated, tag = "2")]
    pairs: Vec<KeyValue>,
}

#[derive(Message)]
struct Header {
    #[prost(int64, tag = "3")]
    revision: i64,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, required, tag = "1")]
    create: WatchCreateRequest,
}

#[derive(Message)]
struct WatchCreateRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    start_revision: i64,
}

#[derive(Message)]
pub(super) struct WatchResponse {
    #[prost(bool, tag = "4")]
    pub(super) canceled: bool,
    #[prost(message, repeated, tag = "11")]
    pub(super) changes: Vec<Change>,
}

#[derive(Message)]
pub(super) struct Change {
    /// An enumeration of put (0) and delete (1).
    #[prost(bool, tag = "1")]
    pub(super) is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub(super) pair: KeyValue,
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(int64, tag = "3")]
    pub(super) revision: i64,
    #[prost(bytes, tag = "5")]
    pub(super) value: Vec<u8>,
}

pub(super) struct Etcd(Grpc<Channel>);

impl Etcd {
    pub(super) async fn connect(address: EtcdAddress) -> Result<Self> {
        let address = Arc::new(address);
        let dial = tower::service_fn(move |_| {
            let address = address.clone();
            async move { address.dial().await.map(TokioIo::new) }
        });
        let channel =
            Endpoint::from_static("http://localhost").connect_with_connector(dial).await?;
        Ok(Self(Grpc::new(channel).max_decoding_message_size(usize::MAX)))
    }

    /// The revision of the last write.
    pub(super) async fn revision(&mut self) -> Result<i64> {
        Ok(self.range(Vec::new()).await?.header.revision)
    }

    pub(super) async fn all(&mut self) -> Result<BTreeMap<String, Vec<u8>>> {
        Ok(self.range(vec![0]).await?.pairs.into_iter().map(|it| (it.key, it.value)).collect())
    }

    /// From the first key on. An end of `\0` means all keys, and an empty one only the first.
    async fn range(&mut self, range_end: Vec<u8>) -> Result<RangeResponse> {
        self.call("/etcdserverpb.KV/Range", RangeRequest { key: vec![0], range_end }).await
    }

    pub(super) async fn put(&mut self, key: String, value: Vec<u8>) -> Result<()> {
        self.call("/etcdserverpb.KV/Put", PutRequest { key, value }).await
    }

    pub(super) async fn delete(&mut self, key: String) -> Result<()> {
        let request = RangeRequest { key: key.into(), range_end: Vec::new() };
        self.call("/etcdserverpb.KV/DeleteRange", request).await
    }

    async fn call<Answer: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> Result<Answer> {
        self.0.ready().await?;
        let path = PathAndQuery::from_static(path);
        Ok(self.0.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }

    /// Every change to every key, from a revision on.
    pub(super) async fn watch(&mut self, start_revision: i64) -> Result<Streaming<WatchResponse>> {
        self.0.ready().await?;
        let create = WatchCreateRequest { key: vec![0], range_end: vec![0], start_revision };
        let requests = stream::iter([WatchRequest { create }]).chain(stream::pending());
        let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
        let answer = self.0.streaming(Request::new(requests), path, ProstCodec::default()).await?;
        Ok(answer.into_inner())
    }
}
