//! What the node agent runs in place of each subject's image.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use queueproof_judge::release::{Origin, Program};

use crate::{
    Defect,
    embedded::{HARNESS, Image},
    role,
    store::{Build, make_executable, unpack_layers},
};

/// The Spark setting that sends an application to Spark's own `spark-submit`.
pub const REAL_SUBMIT: (&str, &str) = ("spark.queueproof.submit", "real");

/// Folders in the cluster's own, and under `/opt` in the pods of Kubeflow's operator.
const QUICK_SPARK: &str = "quick-spark";
const REAL_SPARK: &str = "real-spark";

fn spark(builds: &[Build]) -> Option<&Build> {
    builds.iter().find(|it| it.subject.release.program == Program::Spark)
}

pub(crate) fn of(builds: &[Build], defect: Option<Defect>) -> Result<BTreeMap<String, Image>> {
    let mut images = BTreeMap::new();
    for build in builds {
        let release = &build.subject.release;
        let mut image = Image {
            program: build.manager.clone(),
            entry_point: release.entry_point.clone(),
            ..Image::default()
        };
        let role = match (release.program, build.subject.origin) {
            (Program::Spark, _) => continue,
            (Program::Kueue, Origin::StandIn) => {
                release.stand_in.map(|it| format!("{}{it}", role::STAND_IN))
            }
            (Program::KubeflowOperator, Origin::StandIn) => Some(role::KUBEFLOW_OPERATOR.into()),
            (Program::ApacheOperator, Origin::StandIn) => Some(format!(
                "{}{}",
                role::APACHE_OPERATOR,
                defect.map(|it| it.to_string()).unwrap_or_default()
            )),
            (program, _) => {
                if let Some(whole) = &release.whole_image {
                    image.working_folder = Some(whole.working_folder.clone());
                    image.environment.clone_from(&whole.environment);
                }
                if program == Program::KubeflowOperator {
                    add_spark_submit(&mut image, spark(builds).is_some())?;
                }
                None
            }
        };
        image.environment.extend(role.map(|it| (role::VARIABLE.to_owned(), it)));
        images.insert(build.subject.image.clone(), image);
    }
    Ok(images)
}

fn add_spark_submit(image: &mut Image, with_real: bool) -> Result<()> {
    let in_opt = |folder: &str| (PathBuf::from(folder), PathBuf::from("/opt").join(folder));
    image.environment.insert("SPARK_HOME".into(), format!("/opt/{QUICK_SPARK}"));
    image.mounts.push(in_opt(QUICK_SPARK));
    if !with_real {
        return Ok(());
    }
    let java = java_home()?;
    image.mounts.extend([
        in_opt(REAL_SPARK),
        (Path::new(QUICK_SPARK).join("passwd"), "/etc/passwd".into()),
    ]);
    // A distribution's Java keeps its settings under /etc.
    let settings = fs::read_dir("/etc")?
        .flatten()
        .filter(|it| it.file_name().to_string_lossy().starts_with("java"));
    image
        .mounts
        .extend(settings.map(|it| it.path()).chain([java.clone()]).map(|it| (it.clone(), it)));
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
    fs::write(
        home.join("passwd"),
        format!("spark:x:{}:0::/tmp:/bin/false\n", nix::unistd::getuid()),
    )?;
    spark(builds).map_or(Ok(()), |it| unpack_layers(&it.manager, &cluster_folder.join(REAL_SPARK)))
}
