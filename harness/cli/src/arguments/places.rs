//! The flags that say where a cluster, and its downloads, come from.

use std::path::PathBuf;

use clap::Args;
use queueproof_lab::{Mirrors, Provider, Settings};
use queueproof_model::BadInput;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// Where the cluster comes from
    #[arg(long, env = "QUEUEPROOF_PROVIDER", default_value = "embedded", value_parser = ["embedded", "kind", "existing"])]
    provider: String,
    /// For kind: single-node, three-nodes, air-gapped or a file [env: QUEUEPROOF_KIND_CONFIG]
    #[arg(long, value_name = "NAME|FILE")]
    kind_config: Option<String>,
    /// For kind: the node image, in place of the pinned one [env: QUEUEPROOF_NODE_IMAGE]
    #[arg(long, value_name = "IMAGE")]
    node_image: Option<String>,
    /// For existing: the kubeconfig [env: QUEUEPROOF_KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// For existing: the context in it [env: QUEUEPROOF_CONTEXT]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// For existing: DELETE its Kueue, its queues and whatever else is in the way [env: QUEUEPROOF_DISPOSABLE]
    #[arg(long)]
    disposable: bool,
    /// For existing: push the run's images here, for its nodes to pull [env: QUEUEPROOF_PUSH_TO]
    #[arg(long, value_name = "REGISTRY[/PATH]")]
    push_to: Option<String>,
}

impl Cluster {
    /// A flag of another provider is an error, or the run would not be where its user thinks.
    pub(crate) fn provider(&self) -> Result<Provider, BadInput> {
        let flags = [
            ("PROVIDER", &*self.provider, Some(self.provider.clone())),
            ("KIND_CONFIG", "kind", self.kind_config.clone()),
            ("NODE_IMAGE", "kind", self.node_image.clone()),
            ("KUBECONFIG", "existing", self.kubeconfig.clone()),
            ("CONTEXT", "existing", self.context.clone()),
            ("DISPOSABLE", "existing", self.disposable.then(|| "1".into())),
            ("PUSH_TO", "existing", self.push_to.clone()),
        ];
        if let Some((name, owner, _)) =
            flags.iter().find(|it| it.2.is_some() && it.1 != self.provider)
        {
            let flag = name.to_lowercase().replace('_', "-");
            return Err(BadInput(format!("--{flag} needs `--provider {owner}`")));
        }
        Provider::with_overrides(|name| flags.iter().find(|it| it.0 == name)?.2.clone())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Mirrors")]
pub(crate) struct Sources {
    /// Pull images from here [env: QUEUEPROOF_IMAGE_MIRROR]
    #[arg(long, value_name = "REGISTRY[/PATH]")]
    image_mirror: Option<String>,
    /// Pull charts from this oci:// address or Helm repository [env: QUEUEPROOF_CHART_MIRROR]
    #[arg(long, value_name = "URL")]
    chart_mirror: Option<String>,
    /// Trust the authorities in this PEM file too [env: QUEUEPROOF_CA_FILE]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Sources {
    pub(crate) fn mirrors(&self) -> anyhow::Result<Mirrors> {
        let mut mirrors = Settings::default().mirrors;
        mirrors.images = self.image_mirror.clone().or(mirrors.images);
        mirrors.charts = self.chart_mirror.clone().or(mirrors.charts);
        mirrors.ca_file = self.ca_file.clone().or(mirrors.ca_file);
        mirrors.check().map(|()| mirrors)
    }
}
