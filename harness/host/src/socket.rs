//! Connections, and Unix sockets in deep folders.

use std::{fs::File, io, os::fd::AsRawFd, path::Path};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// A Unix socket in a folder whose path may be longer than a socket's address can be.
pub struct Socket {
    folder: File,
    name: &'static str,
}

impl Socket {
    pub fn new(folder: &Path, name: &'static str) -> io::Result<Self> {
        Ok(Self { folder: File::open(folder)?, name })
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(format!("/proc/self/fd/{}/{}", self.folder.as_raw_fd(), self.name))
            .await
    }
}
