//! A healthy run on a machine whose every core is kept busy.

use std::{
    fs::{self, File},
    hint,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use queueproof_model::history::{Event, Record};

use crate::user::{User, until};

const THREADS_FOR_EACH_CORE: usize = 48;
const LONGEST_LOAD: Duration = Duration::from_secs(90);

#[test]
#[ignore = "keeps every core busy"]
fn alone_a_starved_machine_gives_no_fail() {
    let user = User::with_tools();
    let log = File::create(user.file("log")).unwrap();
    let mut run = user.command("run upgrade-5.1 --stand-ins --offline --bound 5 --out run");
    let mut run = run.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let printed = || fs::read_to_string(user.file("log")).unwrap();
    until("the cluster to be set up", || printed().contains("start the jobs"));

    let (has_ended, began) = (AtomicBool::new(false), Instant::now());
    let status = thread::scope(|threads| {
        for _ in 0..THREADS_FOR_EACH_CORE * thread::available_parallelism().unwrap().get() {
            threads.spawn(|| {
                while !has_ended.load(Ordering::Relaxed) && began.elapsed() < LONGEST_LOAD {
                    hint::spin_loop();
                }
            });
        }
        let status = run.wait();
        has_ended.store(true, Ordering::Relaxed);
        status.unwrap()
    });
    assert!(matches!(status.code(), Some(0 | 3)), "{}", printed());

    let history = fs::read_to_string(user.file("run/upgrade-5.1/history.jsonl")).unwrap();
    let events = history.lines().map(|it| serde_json::from_str::<Record>(it).unwrap().event);
    let starved = events.filter(|it| matches!(it, Event::CpuWait(wait) if wait.is_starvation()));
    assert!(starved.count() > 10, "the load was not measured");
}
