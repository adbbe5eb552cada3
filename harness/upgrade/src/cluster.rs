//! The cluster as a run reads and writes it: patiently, at a limited rate, and only under its lock.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_api::{Api, Kind, Method, VERSION, WRITES_AT_ONCE, has_code, is_gone};
use queueproof_host::wait::Permanent;
use queueproof_model::object::{Object, put};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::options::Pace;

/// The field manager of a run's writes.
pub(crate) const WRITER: &str = "queueproof-upgrade";
const JSON: &str = "application/json";
/// Pods take this long to start on a healthy cluster, however little patience is asked for.
pub(crate) const LEAST_WAIT: Duration = Duration::from_secs(60);
/// An API server that has just started, or has just been given a new CRD, refuses for a moment.
const REFUSALS_PASS: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PROGRESS: Duration = Duration::from_secs(5);

/// Why a run makes no further try at anything.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("it was interrupted")]
    Interrupted,
    #[error("another run has taken the lock")]
    LockLost,
    /// Waiting longer cannot help.
    #[error("{0}")]
    Hopeless(String),
}

/// For how long the run is sure of its lock.
#[derive(Clone, Copy)]
pub(crate) enum Held {
    Until(Instant),
    Lost,
}

#[derive(Clone, Copy)]
pub enum Write<'a> {
    Create,
    /// A merge patch.
    Patch(&'a Value),
    /// A merge patch of a subresource.
    PatchAt(&'a str, &'a Value),
    /// Server-side, as this field manager, and over all others.
    Apply(&'a str),
    Delete,
}

pub struct Client<'a> {
    pub api: Api,
    pub(crate) pace: Pace,
    say: Box<dyn Fn(&str) + 'a>,
    /// Whether writes are only printed. Nothing is then waited for.
    pub is_dry: bool,
    /// Set from outside, to end the run as soon as Kueue serves.
    pub interrupted: Arc<AtomicBool>,
    /// Whether to stop now could leave Kueue down.
    pub(crate) must_go_on: Cell<bool>,
    pub(crate) lock: RefCell<Option<watch::Receiver<Held>>>,
    next_write: Cell<Instant>,
    next_report: Cell<Instant>,
}

impl<'a> Client<'a> {
    /// `say` gets each line of progress.
    pub fn new(api: Api, pace: Pace, say: impl Fn(&str) + 'a) -> Self {
        Self {
            api,
            pace,
            say: Box::new(say),
            is_dry: false,
            interrupted: Arc::default(),
            must_go_on: Cell::new(false),
            lock: RefCell::default(),
            next_write: Cell::new(Instant::now()),
            next_report: Cell::new(Instant::now() + PROGRESS),
        }
    }

    pub(crate) fn say(&self, line: impl AsRef<str>) {
        self.next_report.set(Instant::now() + PROGRESS);
        (self.say)(line.as_ref());
    }

    /// Says it only if nothing has been said for a while.
    pub(crate) fn report(&self, line: impl FnOnce() -> String) {
        if self.next_report.get() <= Instant::now() {
            self.say(format!("  {}", line()));
        }
    }

    pub(crate) fn check_interruption(&self) -> Result<()> {
        if self.interrupted.load(Ordering::Relaxed) && !self.must_go_on.get() {
            bail!(Halt::Interrupted);
        }
        Ok(())
    }

    /// Fails for a moment if the lock may have expired, and for good if another run has it.
    pub(crate) fn check_lock(&self) -> Result<()> {
        match self.lock.borrow().as_ref().map(|it| *it.borrow()) {
            Some(Held::Lost) => bail!(Halt::LockLost),
            Some(Held::Until(end)) if end < Instant::now() => bail!("the lock is not renewed"),
            _ => Ok(()),
        }
    }

    /// Tries until it succeeds. An attempt is never cut short, since it may be making progress.
    pub async fn retry<T>(&self, what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let patience = match self.must_go_on.get() {
            // To give up sooner brings the other release back sooner.
            true => self.pace.patience.min(LEAST_WAIT * 2),
            false => self.pace.patience,
        };
        self.persist(patience, attempt).await.with_context(|| format!("cannot {what}"))
    }

    /// Waits until the cluster has done something. Each error says what is seen instead.
    pub async fn until(
        &self,
        what: &str,
        mut probe: impl AsyncFnMut() -> Result<()>,
    ) -> Result<()> {
        if self.is_dry {
            return Ok(());
        }
        let probe = async || probe().await.with_context(|| format!("waiting for {what}"));
        self.persist(self.longest_wait(), probe).await.context("gave up")
    }

    pub(crate) fn longest_wait(&self) -> Duration {
        self.pace.patience.max(LEAST_WAIT)
    }

    pub(crate) async fn persist<T>(
        &self,
        patience: Duration,
        mut attempt: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let (mut failing_since, mut refused_since) = (None, None);
        loop {
            self.check_interruption()?;
            let error = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let failing = failing_since.get_or_insert_with(Instant::now).elapsed();
            refused_since =
                refused_since.or(Some(Instant::now())).filter(|_| error.is::<Permanent>());
            let is_refused = refused_since.is_some_and(|it| it.elapsed() >= REFUSALS_PASS);
            if error.is::<Halt>() || is_refused || failing >= patience {
                return Err(error);
            }
            self.report(|| format!("{error:#}"));
            sleep((failing / 20).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// Does the work for each item, several at a time, and shows its progress.
    pub async fn each<T, R>(
        &self,
        what: &str,
        items: impl IntoIterator<Item = T>,
        work: impl AsyncFn(T) -> Result<R>,
    ) -> Result<Vec<R>> {
        let (items, done) = (Vec::from_iter(items), Cell::new(0));
        let (total, done, work) = (items.len(), &done, &work);
        let counted = stream::iter(items).map(|item| async move {
            let result = work(item).await;
            done.update(|it| it + 1);
            self.report(|| format!("{} of {total} {what}", done.get()));
            result
        });
        counted.buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }

    /// The object as it is now, if there is one.
    pub async fn find(&self, named: &Value) -> Result<Option<Value>> {
        let find = async || self.api.find_again(named).await;
        self.retry(&format!("read {}", named.id()), find).await
    }

    pub(crate) async fn get(&self, named: &Value) -> Result<Value> {
        self.find(named).await?.with_context(|| format!("there is no {}", named.id()))
    }

    /// Every object of one of Kueue's kinds.
    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        self.retry(&format!("list kind {kind}"), async || self.api.list_stored(kind).await).await
    }

    pub(crate) async fn select(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<Value>> {
        let select = async || self.api.select(kind, namespace, labels).await;
        self.retry(&format!("list kind {}", kind.name), select).await
    }

    /// Asks the API server whether it would take a write, and returns what it would store.
    pub(crate) async fn try_out(&self, write: Write<'_>, object: &Value) -> Result<Value> {
        let send = async || self.send(write, object, "&dryRun=All").await;
        self.retry(&write.describe(object), send).await
    }

    /// Makes a write that is safe to repeat. An object that is there needs no creation, and one
    /// that is gone no deletion.
    pub async fn write(&self, write: Write<'_>, object: &Value) -> Result<()> {
        let send = async || match (self.write_once(write, object).await, write) {
            (Err(error), Write::Create) if has_code(&error, 409) => Ok(()),
            (Err(error), Write::Delete) if is_gone(&error, object.name()) => Ok(()),
            (outcome, _) => outcome,
        };
        self.retry(&write.describe(object), send).await
    }

    /// Deletes an object if it is there.
    pub(crate) async fn remove(&self, named: &Value) -> Result<()> {
        match self.find(named).await? {
            Some(_) => self.write(Write::Delete, named).await,
            None => Ok(()),
        }
    }

    /// Merges in the patch that `change` makes of an object, if it makes one. If somebody else has
    /// written the object meanwhile, it is read again.
    pub async fn edit(
        &self,
        object: &Value,
        change: impl Fn(&Value) -> Option<Value>,
    ) -> Result<()> {
        self.edit_at("", object, change).await
    }

    pub(crate) async fn edit_at(
        &self,
        subresource: &str,
        object: &Value,
        change: impl Fn(&Value) -> Option<Value>,
    ) -> Result<()> {
        let mut is_fresh = true;
        let mut attempt = async || {
            let mut reread = None;
            if !std::mem::take(&mut is_fresh) {
                reread =
                    Some(self.api.call(Method::GET, &self.api.path_of(object).await?, None).await?);
            }
            let current = reread.as_ref().unwrap_or(object);
            let Some(mut patch) = change(current) else { return Ok(()) };
            put(&mut patch, VERSION, current.at(VERSION).clone());
            let write = match subresource {
                "" => Write::Patch(&patch),
                _ => Write::PatchAt(subresource, &patch),
            };
            self.write_once(write, object).await
        };
        let unless_gone = async || match attempt().await {
            Err(error) if is_gone(&error, object.name()) => Ok(()),
            outcome => outcome,
        };
        self.retry(&format!("patch {}", object.id()), unless_gone).await
    }

    /// In a dry run, prints a write that somebody else would make for it, and returns true.
    pub(crate) fn would(&self, write: impl FnOnce() -> String) -> bool {
        if self.is_dry {
            self.say(format!("  would {}", write()));
        }
        self.is_dry
    }

    pub(crate) async fn write_once(&self, write: Write<'_>, object: &Value) -> Result<()> {
        if self.would(|| write.describe(object)) {
            return Ok(());
        }
        let turn = self.next_write.get().max(Instant::now());
        self.next_write.set(turn + Duration::from_secs(1) / self.pace.rate.get());
        sleep_until(turn).await;
        self.check_lock()?;
        self.send(write, object, "").await.map(drop)
    }

    async fn send(&self, write: Write<'_>, object: &Value, query: &str) -> Result<Value> {
        const MERGE: &str = "application/merge-patch+json";
        let (own, by) = (self.api.path_of(object).await?, format!("fieldManager={WRITER}{query}"));
        // With a body, a deletion takes all its options from that.
        let dry_run = Vec::from_iter((!query.is_empty()).then_some("All"));
        let options = json!({"propagationPolicy": "Background", "dryRun": dry_run});
        let (media, method, path, body) = match write {
            Write::Create => {
                let all = self.api.path(&Kind::of(object), object.namespace()).await?;
                (JSON, Method::POST, format!("{all}?{by}"), object)
            }
            Write::Patch(patch) => (MERGE, Method::PATCH, format!("{own}?{by}"), patch),
            Write::PatchAt(part, patch) => {
                (MERGE, Method::PATCH, format!("{own}/{part}?{by}"), patch)
            }
            Write::Apply(manager) => {
                let path = format!("{own}?fieldManager={manager}&force=true{query}");
                ("application/apply-patch+yaml", Method::PATCH, path, object)
            }
            Write::Delete => (JSON, Method::DELETE, format!("{own}?{query}"), &options),
        };
        let answer = self.api.request(media, method, &path, Some(body)).await?;
        // Only a dry run's answer is read, and thousands of others would be parsed in vain.
        Ok(if query.is_empty() { Value::Null } else { serde_json::from_str(&answer)? })
    }
}

impl Write<'_> {
    /// The description names fields and no values, which may be secret.
    fn describe(&self, object: &Value) -> String {
        let id = object.id();
        match self {
            Self::Create => format!("create {id}"),
            Self::Apply(_) => format!("apply {id}"),
            Self::Delete => format!("delete {id}"),
            Self::Patch(patch) | Self::PatchAt(_, patch) => {
                let parts = patch.as_object().into_iter().flatten();
                let fields = parts.flat_map(|(part, fields)| {
                    let names = fields.as_object().into_iter().flatten();
                    names.map(move |it| format!("{part}.{}", it.0))
                });
                match Vec::from_iter(fields.filter(|it| it != VERSION)).join(", ") {
                    fields if fields.is_empty() => format!("store {id} again"),
                    fields => format!("patch {id}: {fields}"),
                }
            }
        }
    }
}
