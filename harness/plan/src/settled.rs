//! Works out the settings of each release on a route.

use anyhow::{Result, ensure};
use queueproof_model::{BadInput, object::Object};

use crate::{
    cluster::ClusterDescription,
    keeping::{Compared, compare},
    route::Route,
    settings::{Choices, ManagerSettings},
    warnings,
};

pub(crate) struct Settled {
    /// The settings of each stop, the first too.
    pub(crate) settings: Vec<ManagerSettings>,
    pub(crate) choices: Choices,
    pub(crate) compared: Compared,
}

impl Settled {
    /// It runs the managers of the route for a moment each, with no cluster.
    pub(crate) async fn on(cluster: &ClusterDescription, route: &mut Route) -> Result<Self> {
        for stop in [&mut route.from].into_iter().chain(&mut route.hops) {
            stop.learn_gates().await?;
        }
        let (start, from) = (ManagerSettings::of(cluster, &route.from), &route.from.release);
        let version = start.config.version();
        ensure!(
            version <= from.api.config.as_str(),
            BadInput(format!(
                "the input's manager configuration is {version}, which {} does not read",
                from.title()
            ))
        );
        let has_spark = cluster.spark().next().is_some();
        let mut choices = Choices {
            starts_to_queue_spark: has_spark
                && !start.queues_spark(from)
                && route.to().spark.is_some(),
            ..Choices::default()
        };
        warnings::keep_asleep(cluster, &start, route, &mut choices);
        let last = route.hops.len() - 1;
        let hops = route.hops.iter().enumerate();
        let mut later =
            Vec::from_iter(hops.map(|(at, it)| start.on(from, it, &choices, at == last)));
        let compared = compare(cluster, route, &start, &mut later).await?;
        Ok(Self { settings: [vec![start], later].concat(), choices, compared })
    }
}
