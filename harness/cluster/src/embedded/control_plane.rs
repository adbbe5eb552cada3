//! etcd, the API server, the controller manager and the scheduler, run in the current folder.

use std::{net::TcpListener, time::Duration};

use anyhow::{Result, anyhow, bail};
use futures::future::select_all;
use queueproof_api::{Access, Api, KUBECONFIG};
use queueproof_host::{
    process,
    wait::{self, Permanent},
};
use serde_json::json;
use tokio::{net::UnixStream, process::Child};

use super::{
    agent::EGRESS_SOCKET,
    credentials::{self, FRONT_PROXY_NAME},
};
use crate::protocol::{API_SERVER, CONTROLLER_MANAGER, ClusterSpec, SCHEDULER};

/// etcd takes a socket's name in the form of a host and a port.
pub(crate) const ETCD_SOCKET: &str = "etcd.sock:0";
const DEADLINE: Duration = Duration::from_secs(120);

pub(crate) struct ControlPlane<'a> {
    cluster_spec: &'a ClusterSpec,
    children: Vec<(&'static str, Child)>,
    port: u16,
}

impl<'a> ControlPlane<'a> {
    pub(crate) fn new(cluster_spec: &'a ClusterSpec) -> Self {
        Self { cluster_spec, children: Vec::new(), port: 0 }
    }

    /// Returns a client and the API server's port.
    pub(super) async fn start(&mut self) -> Result<(Api, u16)> {
        self.start_etcd().await?;
        let mut attempts = 1;
        let api = loop {
            // Another program can take the port between this look and the API server's own bind.
            self.port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            credentials::write(self.port)?;
            match self.start_api_server().await {
                Ok(api) => break api,
                Err(error)
                    if attempts < 3 && format!("{error:#}").contains("address already in use") =>
                {
                    attempts += 1;
                    self.children.pop();
                }
                Err(error) => return Err(error),
            }
        };
        self.start_clients().await?;
        Ok((api, self.port))
    }

    async fn start_clients(&mut self) -> Result<()> {
        self.spawn_client(SCHEDULER, "")?;
        self.restart_controller_manager().await
    }

    async fn stop(&mut self, program: &str) -> Result<()> {
        if let Some(index) = self.children.iter().position(|(name, _)| *name == program) {
            self.children.remove(index).1.kill().await?;
        }
        Ok(())
    }

    pub(super) async fn halt(&mut self) -> Result<()> {
        for program in [CONTROLLER_MANAGER, SCHEDULER, API_SERVER] {
            self.stop(program).await?;
        }
        Ok(())
    }

    pub(super) async fn resume(&mut self) -> Result<()> {
        self.start_api_server().await?;
        self.start_clients().await
    }

    /// Its clients start again too. Their watches would back off for up to a minute, which would look
    /// like Kueue's fault.
    pub(super) async fn restart_api_server(&mut self) -> Result<()> {
        self.halt().await?;
        self.resume().await
    }

    pub(super) async fn restart_controller_manager(&mut self) -> Result<()> {
        self.stop(CONTROLLER_MANAGER).await?;
        // No kubelet sends heartbeats, so nodes must not be judged by them.
        let own = "--controllers=*,-node-lifecycle-controller --root-ca-file=ca.crt \
            --service-account-private-key-file=service-accounts.key --flex-volume-plugin-dir=plugins \
            --kube-api-qps=200 --kube-api-burst=400";
        self.spawn_client(CONTROLLER_MANAGER, own)
    }

    fn spawn_client(&mut self, program: &'static str, own: &str) -> Result<()> {
        let common = format!("--kubeconfig={KUBECONFIG} --leader-elect=false --secure-port=0");
        self.spawn(program, &format!("{common} {own}"))
    }

    /// Only Unix sockets in a private folder: etcd has no other access control here.
    async fn start_etcd(&mut self) -> Result<()> {
        let (clients, peers) = (format!("unix://{ETCD_SOCKET}"), "unix://peer.sock:0");
        self.spawn(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --logger=zap --heartbeat-interval=20 --election-timeout=200 \
                --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers} \
                --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
            ),
        )?;
        wait::until("etcd", DEADLINE, async || {
            self.check_alive()?;
            Ok(UnixStream::connect(ETCD_SOCKET).await.map(drop)?)
        })
        .await
    }

    async fn start_api_server(&mut self) -> Result<Api> {
        let port = self.port;
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": {
                "proxyProtocol": "HTTPConnect",
                "transport": {"uds": {"udsName": EGRESS_SOCKET}},
            }}],
        });
        credentials::write_private("egress.json", egress.to_string())?;
        // JSON storage and no compaction let the recorder read every revision. With `WatchList`, a watch
        // that names no revision, as MultiKueue's do, ends at once unless etcd is 3.4.31 or later.
        self.spawn(
            API_SERVER,
            &format!(
                "--etcd-servers=unix://{ETCD_SOCKET} --storage-media-type=application/json --etcd-compaction-interval=0 \
                --feature-gates=WatchList=false \
                --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
                --endpoint-reconciler-type=none --service-cluster-ip-range=127.96.0.0/16 \
                --egress-selector-config-file=egress.json --disable-admission-plugins=TaintNodesByCondition \
                --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --client-ca-file=ca.crt \
                --token-auth-file=tokens.csv --anonymous-auth=false --authorization-mode=RBAC \
                --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=service-accounts.pub \
                --service-account-signing-key-file=service-accounts.key \
                --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-allowed-names={FRONT_PROXY_NAME} \
                --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
                --requestheader-extra-headers-prefix=X-Remote-Extra- \
                --proxy-client-cert-file={FRONT_PROXY_NAME}.crt --proxy-client-key-file={FRONT_PROXY_NAME}.key"
            ),
        )?;
        let api = Api::connect(&Access::own(KUBECONFIG.into())).await?;
        wait::until("the API server", DEADLINE, async || {
            self.check_alive()?;
            // It refuses everything until its roles exist, which is no reason to give up.
            api.is_ready().await.map_err(|error| anyhow!("{error:#}"))
        })
        .await?;
        Ok(api)
    }

    /// No argument holds a user's text or an absolute path, so they can be split at spaces.
    fn spawn(&mut self, program: &'static str, arguments: &str) -> Result<()> {
        let mut command = process::child_command(self.cluster_spec.tools.path(program)?);
        command.args(arguments.split_whitespace()).env_clear().envs(process::LAZY_GO_COLLECTOR);
        // etcd 3.4 runs on Arm only when asked to.
        if std::env::consts::ARCH == "aarch64" {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        process::log_to(&mut command, &self.cluster_spec.logs.join(format!("{program}.log")))?;
        self.children.push((program, command.spawn()?));
        Ok(())
    }

    fn check_alive(&mut self) -> Result<()> {
        for (program, child) in &mut self.children {
            if let Some(status) = child.try_wait()? {
                let log = process::log_tail(&self.cluster_spec.logs.join(format!("{program}.log")));
                bail!(Permanent(format!("{log}\n{program} ended with {status}")));
            }
        }
        Ok(())
    }

    /// Returns when any of the programs ends.
    pub(super) async fn failure(&mut self) -> anyhow::Error {
        let _ = select_all(self.children.iter_mut().map(|(_, child)| Box::pin(child.wait()))).await;
        self.check_alive().err().unwrap_or_else(|| anyhow!("a program cannot be waited for"))
    }

    /// Nothing in the cluster is worth a graceful end.
    pub(crate) async fn kill(self) {
        for (_, mut child) in self.children.into_iter().rev() {
            let _ = child.kill().await;
        }
    }
}
