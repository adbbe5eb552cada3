//! What runs under each subject's image name: in a sandbox, or built into an image for real nodes.

mod container;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use queueproof_model::release::{Origin, Program, Release, alias_of};
use queueproof_store::{Build, Tools, files::make_executable, layers::unpack_layers};
use serde::{Deserialize, Serialize};

use crate::role;

pub(crate) use container::build_all;

/// Where a pod sees this program.
pub(crate) const HARNESS: &str = "/run/queueproof/harness";
/// The image of the web server from which Flux and Argo CD get their files.
pub const REPOSITORY_IMAGE: &str = "localhost/queueproof/repository:1";
/// The Spark setting that sends an application to Spark's own `spark-submit`.
pub const REAL_SUBMIT: (&str, &str) = ("spark.queueproof.submit", "real");

/// Folders in the cluster's own, and under `/opt` in the pods of Kubeflow's operator.
const QUICK_SPARK: &str = "quick-spark";
const REAL_SPARK: &str = "real-spark";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Image {
    /// One program, which runs on the host's libraries, or the folder of a whole image's layers.
    pub program: PathBuf,
    /// The folder of the layers that one program is put on, if not on an empty image.
    pub base: Option<PathBuf>,
    /// The aliases of the subject that the image runs.
    pub aliases: Vec<String>,
    pub entry_point: String,
    pub environment: BTreeMap<String, String>,
    pub working_folder: Option<String>,
    /// The one that a whole image is made for. A sandbox has only the user who started it.
    pub user: Option<u32>,
    /// More files to read, as sources and targets. A relative source is in the cluster's folder.
    pub mounts: Vec<(PathBuf, PathBuf)>,
}

impl Image {
    /// This program, in one of its roles.
    fn of_harness(role: &str) -> Result<Self> {
        let program = std::env::current_exe()?;
        let environment = [(role::VARIABLE.into(), role.into())].into();
        Ok(Self { program, environment, entry_point: HARNESS.into(), ..Self::default() })
    }
}

/// The image that a container asks for under this name, together with its own name.
pub(crate) fn named<'a>(
    images: &'a BTreeMap<String, Image>,
    name: &str,
) -> Option<(&'a String, &'a Image)> {
    let by_alias =
        || images.iter().find(|(_, it)| it.aliases.iter().any(|it| it == alias_of(name)));
    images.get_key_value(name).or_else(by_alias)
}

/// A Spark that is only a home folder, whose `spark-submit` runs on the host's Java.
fn spark(builds: &[Build]) -> Option<&Build> {
    builds.iter().find(|it| it.subject.release.program == Program::Spark && !is_spark_image(it))
}

/// A Spark that is a whole image, and so can be a driver or an executor.
fn is_spark_image(build: &Build) -> bool {
    build.subject.release.program == Program::Spark && build.subject.release.image.is_some()
}

pub(crate) fn of(
    builds: &[Build],
    defect: Option<&str>,
    tools: &Tools,
) -> Result<BTreeMap<String, Image>> {
    let mut images = BTreeMap::new();
    for build in builds {
        let release = &build.subject.release;
        let mut image = Image {
            program: build.manager.clone(),
            aliases: build.subject.aliases.clone(),
            entry_point: release.entry_point.clone(),
            ..Image::default()
        };
        if release.program == Program::Spark && !is_spark_image(build) {
            continue;
        }
        if build.subject.origin == Origin::StandIn {
            let role = stand_in_role(release, defect);
            image.environment.extend(role.map(|it| (role::VARIABLE.to_owned(), it)));
        } else {
            add_needs(&mut image, release, builds, tools)?;
        }
        images.insert(build.subject.image.clone(), image);
    }
    if builds.iter().any(|it| it.subject.release.program.is_of_gitops()) {
        images.insert(REPOSITORY_IMAGE.into(), Image::of_harness(role::REPOSITORY)?);
    }
    Ok(images)
}

fn stand_in_role(release: &Release, defect: Option<&str>) -> Option<String> {
    Some(match release.program {
        Program::Kueue => format!("{}{}", role::STAND_IN, release.stand_in?),
        Program::KubeflowOperator => role::KUBEFLOW_OPERATOR.into(),
        Program::ApacheOperator => [role::APACHE_OPERATOR, defect.unwrap_or_default()].concat(),
        Program::SourceController => role::SOURCE_CONTROLLER.into(),
        Program::KustomizeController => role::KUSTOMIZE_CONTROLLER.into(),
        _ => return None,
    })
}

/// Adds the settings and the other programs that a real build needs.
fn add_needs(image: &mut Image, release: &Release, builds: &[Build], tools: &Tools) -> Result<()> {
    if let Some(whole) = &release.whole_image {
        image.working_folder = Some(whole.working_folder.clone());
        image.environment.clone_from(&whole.environment);
        image.user = whole.user;
    }
    match (release.program, builds.iter().find(|it| is_spark_image(it))) {
        // It renders charts with the Helm on its PATH.
        (Program::ArgoCd, _) => {
            image.mounts.push((tools.path("helm")?.into(), "/opt/bin/helm".into()));
            image.environment.insert("PATH".into(), "/opt/bin:/usr/bin:/bin".into());
        }
        // As upstream builds it.
        (Program::KubeflowOperator, Some(spark)) => {
            image.base = Some(spark.manager.clone());
            let whole = spark.subject.release.whole_image.clone().unwrap_or_default();
            (image.environment, image.user) = (whole.environment, whole.user);
        }
        (Program::KubeflowOperator, None) => add_spark_submit(image, spark(builds).is_some())?,
        _ => {}
    }
    Ok(())
}

fn add_spark_submit(image: &mut Image, with_real: bool) -> Result<()> {
    let in_opt = |folder: &str| (PathBuf::from(folder), PathBuf::from("/opt").join(folder));
    image.environment.insert("SPARK_HOME".into(), format!("/opt/{QUICK_SPARK}"));
    image.mounts.push(in_opt(QUICK_SPARK));
    if !with_real {
        return Ok(());
    }
    let java = java_home()?;
    image.mounts.push(in_opt(REAL_SPARK));
    image.mounts.push((Path::new(QUICK_SPARK).join("passwd"), "/etc/passwd".into()));
    // A distribution's Java keeps its settings under /etc.
    let is_javas = |it: &fs::DirEntry| it.file_name().to_string_lossy().starts_with("java");
    let settings = fs::read_dir("/etc")?.flatten().filter(is_javas).map(|it| it.path());
    image.mounts.extend(settings.chain([java.clone()]).map(|it| (it.clone(), it)));
    let variables = [
        ("JAVA_HOME", &*java.to_string_lossy()),
        ("SPARK_LOCAL_IP", "127.0.0.1"),
        ("HOME", "/tmp"),
    ];
    image.environment.extend(variables.map(|(name, value)| (name.into(), value.into())));
    Ok(())
}

fn java_home() -> Result<PathBuf> {
    let named = std::env::var_os("JAVA_HOME").map(|it| Path::new(&it).join("bin/java"));
    let java = named.or(which::which("java").ok()).and_then(|it| it.canonicalize().ok());
    let home = java.as_deref().and_then(|it| it.parent()?.parent());
    Ok(home.context("Spark's spark-submit needs Java 17 or later, in JAVA_HOME or on PATH")?.into())
}

/// Writes the folders that [`of`] has named.
pub(crate) fn prepare(builds: &[Build], cluster_folder: &Path) -> Result<()> {
    let (home, (setting, real)) = (cluster_folder.join(QUICK_SPARK), REAL_SUBMIT);
    let script = format!(
        "#!/bin/sh\n\
        for word; do\n  \
          [ \"$word\" != {setting}={real} ] || SPARK_HOME=/opt/{REAL_SPARK} exec /opt/{REAL_SPARK}/bin/spark-submit \"$@\"\n\
        done\n\
        {}={} exec {HARNESS} \"$@\"\n",
        role::VARIABLE,
        role::SPARK_SUBMIT,
    );
    fs::create_dir_all(home.join("bin"))?;
    fs::write(home.join("bin/spark-submit"), script)?;
    make_executable(&home.join("bin/spark-submit"))?;
    // Hadoop's libraries do not start for a user with no name.
    let users = [nix::unistd::getuid().as_raw(), container::USER];
    let users = users.map(|id| format!("spark:x:{id}:0::/tmp:/bin/false\n"));
    fs::write(home.join("passwd"), users.concat())?;
    spark(builds).map_or(Ok(()), |it| unpack_layers(&it.manager, &cluster_folder.join(REAL_SPARK)))
}
