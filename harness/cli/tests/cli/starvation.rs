//! A healthy run on a machine whose every core is kept busy.

use std::{
    hint,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use queueproof_model::history::{Event, Record};

use crate::user::User;

const THREADS_FOR_EACH_CORE: usize = 48;
const LONGEST_LOAD: Duration = Duration::from_secs(90);

#[test]
#[ignore = "keeps every core busy"]
fn alone_a_starved_machine_gives_no_fail() {
    let user = User::with_tools();
    let mut run = user.command("run upgrade-5.1 --stand-ins --offline --bound 5 --out run");
    let run = user.start(&mut run, "start the jobs");

    let (has_ended, began) = (AtomicBool::new(false), Instant::now());
    let output = thread::scope(|threads| {
        for _ in 0..THREADS_FOR_EACH_CORE * thread::available_parallelism().unwrap().get() {
            threads.spawn(|| {
                while !has_ended.load(Ordering::Relaxed) && began.elapsed() < LONGEST_LOAD {
                    hint::spin_loop();
                }
            });
        }
        let output = run.wait_with_output();
        has_ended.store(true, Ordering::Relaxed);
        output.unwrap()
    });
    let printed = user.read("progress") + &String::from_utf8_lossy(&output.stdout);
    assert!(matches!(output.status.code(), Some(0 | 3)), "{printed}");

    let history = user.read("run/upgrade-5.1/history.jsonl");
    let events = history.lines().map(|it| serde_json::from_str::<Record>(it).unwrap().event);
    let starved = events.filter(|it| matches!(it, Event::CpuWait(wait) if wait.is_starvation()));
    assert!(starved.count() > 10, "the load was not measured");
}
