//! Small servers on loopback, for tests. They write raw bytes, so that an answer can be faulty.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// An HTTP server that remembers the paths that were asked for.
pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets the number of earlier requests, and the path.
    pub fn start(answer: impl Fn(usize, &str) -> Vec<u8> + Send + 'static) -> Self {
        Self::with(None, answer)
    }

    /// Also returns the certificate to trust, in PEM.
    pub fn start_tls(answer: impl Fn(usize, &str) -> Vec<u8> + Send + 'static) -> (Self, String) {
        let (tls, certificate) = self_signed();
        (Self::with(Some(tls), answer), certificate)
    }

    fn with(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(usize, &str) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let address = serve(tls, move |request| {
            let (mut seen, path) = (seen.lock().unwrap(), path_of(request));
            seen.push(path.to_owned());
            answer(seen.len() - 1, path)
        });
        Self { url: format!("{scheme}://{address}"), requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// The TLS settings of a server at 127.0.0.1, and the certificate to trust, in PEM.
pub fn self_signed() -> (Arc<ServerConfig>, String) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(crate::use_ring());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    (config.with_single_cert(vec![own.cert.der().clone()], key).unwrap().into(), own.cert.pem())
}

/// Gives each connection to `talk`, in a thread of its own.
pub fn listen(
    tls: Option<Arc<ServerConfig>>,
    talk: impl Fn(&mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, talk) = (listener.local_addr().unwrap(), Arc::new(talk));
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (tls, talk) = (tls.clone(), talk.clone());
            thread::spawn(move || match tls.map(|it| ServerConnection::new(it).unwrap()) {
                Some(tls) => talk(&mut StreamOwned::new(tls, client)),
                None => talk(&mut client),
            });
        }
    });
    address
}

/// Gives one HTTP request at a time to `answer`.
pub fn serve(
    tls: Option<Arc<ServerConfig>>,
    answer: impl FnMut(&str) -> Vec<u8> + Send + 'static,
) -> SocketAddr {
    let answer = Mutex::new(answer);
    listen(tls, move |client| {
        let request = read_request(client)?;
        let bytes = answer.lock().unwrap()(&request);
        client.write_all(&bytes)
    })
}

pub fn read_bytes(client: &mut dyn Stream, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    client.read_exact(&mut bytes).map(|()| bytes)
}

/// Returns its head and its body.
pub fn read_request(client: &mut dyn Stream) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(read_bytes(client, 1)?[0].into());
    }
    let length = header_of(&head, "content-length").map_or(0, |it| it.parse().unwrap());
    Ok(head + &String::from_utf8_lossy(&read_bytes(client, length)?))
}

pub fn path_of(request: &str) -> &str {
    request.split(' ').nth(1).unwrap_or_default()
}

pub fn header_of<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    request.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(": "))
}

/// `status` may go on with headers.
pub fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}
