//! Downloads a program from its makers' releases.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{
    Mirrors,
    files::{self, Member, architecture},
    web::Server,
};

/// `{arch}` stands for the machine's architecture, as Go names it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Upstream {
    url: String,
    /// The download's hash, by architecture.
    #[serde(default)]
    sha256: BTreeMap<String, String>,
    /// Where the hash is read for any other architecture.
    checksums: String,
    /// The program's path, if the download is an archive.
    member: Option<String>,
}

fn for_this_machine(template: &str) -> String {
    template.replace("{arch}", architecture())
}

impl Upstream {
    pub(super) async fn download(
        &self,
        mirrors: &Mirrors,
        scratch: &Path,
        to: &Path,
    ) -> Result<()> {
        let url = for_this_machine(&self.url);
        let file = url.rsplit('/').next().unwrap_or_default();
        let server = Server::new(&url, mirrors)?;
        let digest = format!("sha256:{}", self.hash(&server, file).await?);
        server.save(&url, file, &digest, scratch).await?;
        match self.member.as_deref().map(for_this_machine) {
            Some(member) => ensure!(
                files::extract(scratch, &member, to)? == Member::Extracted,
                "{file} has no {member}"
            ),
            None => fs::rename(scratch, to)?,
        }
        Ok(files::make_executable(to)?)
    }

    async fn hash(&self, server: &Server, file: &str) -> Result<String> {
        if let Some(pinned) = self.sha256.get(architecture()) {
            return Ok(pinned.clone());
        }
        let checksums = server.text(&for_this_machine(&self.checksums)).await?;
        // A line is a digest and a file name, or the digest alone.
        let mut lines = checksums.lines().map(str::trim);
        let line = lines.find(|line| line.ends_with(file) || !line.contains(' '));
        let hash = line.and_then(|line| line.split_whitespace().next());
        Ok(hash.with_context(|| format!("upstream lists no checksum of {file}"))?.into())
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use queueproof_host::test_server::{Server, reply};

    fn archive() -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        files::append_bytes(&mut archive, "pack/helm", b"program").unwrap();
        archive.into_inner().unwrap()
    }

    fn hash() -> String {
        files::digest_of_bytes(&archive()).replace("sha256:", "")
    }

    fn release(path: &str, listed: &str) -> Vec<u8> {
        let sums = format!("0000  other.tar\n{listed}  pack.tar\n").into_bytes();
        reply("200 OK", &if path == "/sums" { sums } else { archive() })
    }

    async fn download(server: &Server, pinned: Option<&str>, mirrors: &Mirrors) -> Result<Vec<u8>> {
        let upstream = Upstream {
            url: format!("{}/pack.tar", server.url),
            sha256: pinned.map(|it| (architecture().into(), it.into())).into_iter().collect(),
            checksums: format!("{}/sums", server.url),
            member: Some("pack/helm".into()),
        };
        let folder = tempfile::tempdir()?;
        let program = folder.path().join("helm");
        let outcome = upstream.download(mirrors, &folder.path().join("scratch"), &program).await;
        assert_eq!(program.exists(), outcome.is_ok());
        outcome.and_then(|()| Ok(fs::read(program)?))
    }

    #[rstest]
    #[case::busy(reply("503 Busy", b""))]
    #[case::hung_up(Vec::new())]
    #[case::cut(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n0".to_vec())]
    #[tokio::test]
    async fn a_program_is_taken_out_of_its_archive_despite_a_fault_in_each_request(
        #[case] fault: Vec<u8>,
    ) {
        let server = Server::start(move |turn, path| match turn {
            0 | 2 => fault.clone(),
            _ => release(path, &hash()),
        });
        assert_eq!(download(&server, None, &Mirrors::default()).await.unwrap(), b"program");
        assert_eq!(server.requests(), ["/sums", "/sums", "/pack.tar", "/pack.tar"]);
    }

    #[rstest]
    #[case::listed("abcd".into(), None, &["/sums", "/pack.tar"])]
    #[case::pinned(hash(), Some("abcd"), &["/pack.tar"])]
    #[tokio::test]
    async fn an_archive_with_another_checksum_is_refused(
        #[case] listed: String,
        #[case] pinned: Option<&str>,
        #[case] requests: &[&str],
    ) {
        let server = Server::start(move |_, path| release(path, &listed));
        let error = download(&server, pinned, &Mirrors::default()).await.unwrap_err();
        assert!(error.to_string().ends_with("must have sha256:abcd"), "{error:#}");
        assert_eq!(server.requests(), requests);
    }

    #[tokio::test]
    async fn a_private_authority_is_refused_at_once_unless_the_ca_file_has_it() {
        let (server, authority) = Server::start_tls(|_, path| release(path, &hash()));
        let error =
            format!("{:#}", download(&server, None, &Mirrors::default()).await.unwrap_err());
        assert!(error.contains("certificate") && !error.contains("gave up"), "{error}");

        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, authority).unwrap();
        let mirrors = Mirrors { ca_file: Some(file.path().into()), ..Mirrors::default() };
        assert_eq!(download(&server, None, &mirrors).await.unwrap(), b"program");
    }
}
