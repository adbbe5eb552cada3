//! A small HTTP server on loopback, for tests.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

type Requests = Arc<Mutex<Vec<String>>>;

pub struct Server {
    pub url: String,
    requests: Requests,
}

impl Server {
    /// `answer` gets the number of earlier requests, and the path.
    pub fn start(answer: impl Fn(usize, &str) -> Vec<u8> + Send + 'static) -> Self {
        Self::listen(None, answer)
    }

    /// Also returns the certificate to trust, in PEM.
    pub fn start_tls(answer: impl Fn(usize, &str) -> Vec<u8> + Send + 'static) -> (Self, String) {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = own.signing_key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder_with_provider(crate::use_ring());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
        (Self::listen(Some(Arc::new(config)), answer), own.cert.pem())
    }

    fn listen(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(usize, &str) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Requests::default());
        let scheme = if tls.is_some() { "https" } else { "http" };
        let (url, seen) =
            (format!("{scheme}://{}", listener.local_addr().unwrap()), requests.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let _ = match tls.clone().map(|it| ServerConnection::new(it).unwrap()) {
                    Some(tls) => serve(StreamOwned::new(tls, client), &seen, &answer),
                    None => serve(client, &seen, &answer),
                };
            }
        });
        Self { url, requests }
    }

    /// The paths that were asked for.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(
    client: impl Read + Write,
    seen: &Requests,
    answer: impl Fn(usize, &str) -> Vec<u8>,
) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head)? > 0 {}
    let Some(path) = head.split(' ').nth(1) else { return Ok(()) };
    let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
    client.read_exact(&mut vec![0; length.unwrap_or(0)])?;
    let mut seen = seen.lock().unwrap();
    let bytes = answer(seen.len(), path);
    seen.push(path.into());
    client.get_mut().write_all(&bytes)
}

/// `status` may go on with headers.
pub fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}
