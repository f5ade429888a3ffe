//! Host callbacks: functions that a stream hands to a thread when their turn comes.
//!
//! They never run on a thread that drives the stream, so one that blocks holds no lock of ours.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::event::{Record, Wait};
use super::queue::Task;
use super::stream::{self, Stream};
use super::{
    INVALID_PARAM, RT_MEMORY_ALLOCATION, RT_REPORT_TIMEOUT, RT_STREAM_NO_CB_REG,
    RT_STREAM_SUBSCRIBE, aclrtStream, one_of, timeout,
};
use crate::boundary::{Outcome, Problem, exports, lock};

type Function = unsafe extern "C" fn(*mut c_void);
type aclrtCallback = Option<Function>;
type aclrtHostFunc = Option<Function>;
type aclrtCallbackBlockType = u32;

pub(crate) const BLOCK: aclrtCallbackBlockType = 1;

/// The callbacks that are due on each of the program's threads, by `pthread_t`.
static INBOXES: Mutex<BTreeMap<u64, Arc<Inbox>>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
struct Inbox {
    sender: Sender<Call>,
    receiver: Mutex<Receiver<Call>>,
}

fn inbox(thread: u64) -> Arc<Inbox> {
    let new = || {
        let (sender, receiver) = mpsc::channel();
        Arc::new(Inbox { sender, receiver: Mutex::new(receiver) })
    };
    Arc::clone(lock(&INBOXES).entry(thread).or_insert_with(new))
}

/// The thread that runs a stream's callbacks.
#[derive(Clone, Debug)]
pub(super) struct Subscriber {
    /// `None` for the library's own, which ends once all its senders are gone.
    thread: Option<u64>,
    sender: Sender<Call>,
}

impl Subscriber {
    fn spawn() -> Outcome<Self> {
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name("oxccl-callback".into());
        thread
            .spawn(move || receiver.into_iter().for_each(Call::run))
            .map_err(|error| Problem::new(RT_MEMORY_ALLOCATION, format_args!("EI0007: {error}")))?;
        Ok(Self { thread: None, sender })
    }
}

#[derive(Debug)]
struct Call {
    function: Function,
    /// The address that it is given.
    data: usize,
    /// Completed on drop, so that a stream is released by a call that is skipped too.
    end: Arc<Record>,
}

impl Call {
    fn run(self) {
        // SAFETY: a program vouches for the callbacks that it launches.
        unsafe { (self.function)(std::ptr::with_exposed_provenance_mut(self.data)) };
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.end.complete(Ok(()));
    }
}

/// A callback on a stream.
#[derive(Debug)]
pub(crate) struct Callback(Option<Call>, Sender<Call>);

impl Callback {
    /// Hands the call to its thread.
    pub fn post(&mut self) {
        // Its receiver lives for as long as any sender.
        self.0.take().map(|call| self.1.send(call));
    }
}

fn launch(
    stream: &Stream,
    subscriber: Subscriber,
    function: Function,
    data: *mut c_void,
    blocks: bool,
) -> Outcome {
    stream.refuse_capture()?;
    let call = Call { function, data: data.expose_provenance(), end: Arc::default() };
    let wait = blocks.then(|| Task::Wait(Wait::new(Arc::clone(&call.end))));
    let callback = Task::Callback(Callback(Some(call), subscriber.sender));
    stream.push([callback].into_iter().chain(wait)).map(drop)
}

fn non_null(function: Option<Function>) -> Outcome<Function> {
    function.ok_or_else(|| Problem::null(INVALID_PARAM, "fn"))
}

exports! { aclError, "";
    fn aclrtSubscribeReport(thread: u64, on: aclrtStream) {
        let mut subscriber = lock(&stream::or_default(on)?.subscriber);
        if subscriber.is_some() {
            let expect = "one that has no thread for its callbacks yet";
            return Err(Problem::argument(RT_STREAM_SUBSCRIBE, "stream", on, expect));
        }
        *subscriber = Some(Subscriber { thread: Some(thread), sender: inbox(thread).sender.clone() });
        Ok(())
    }

    fn aclrtUnSubscribeReport(thread: u64, on: aclrtStream) {
        let mut subscriber = lock(&stream::or_default(on)?.subscriber);
        subscriber.take_if(|subscriber| subscriber.thread == Some(thread)).map(drop).ok_or_else(|| {
            let expect = "the thread that is subscribed to the stream";
            Problem::argument(RT_STREAM_SUBSCRIBE, "threadId", thread, expect)
        })
    }

    // A thread often gets here before it is subscribed, so that is no mistake.
    fn aclrtProcessReport(milliseconds: i32) {
        let deadline = timeout::deadline(milliseconds)?;
        // SAFETY: it has no preconditions.
        let inbox = inbox(unsafe { libc::pthread_self() });
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let call = lock(&inbox.receiver).recv_timeout(left.unwrap_or(std::time::Duration::MAX));
        call.map(Call::run).map_err(|_| Problem::silent(RT_REPORT_TIMEOUT))
    }

    fn aclrtLaunchCallback(
        function: aclrtCallback,
        data: *mut c_void,
        kind: aclrtCallbackBlockType,
        on: aclrtStream,
    ) {
        let (function, stream) = (non_null(function)?, stream::or_default(on)?);
        one_of(kind, BLOCK, "blockType")?;
        let subscriber = lock(&stream.subscriber).clone().filter(|it| it.thread.is_some());
        let subscriber = subscriber.ok_or_else(|| {
            let expect = "one that aclrtSubscribeReport has given a thread";
            Problem::argument(RT_STREAM_NO_CB_REG, "stream", on, expect)
        })?;
        launch(stream, subscriber, function, data, kind == BLOCK)
    }

    fn aclrtLaunchHostFunc(on: aclrtStream, function: aclrtHostFunc, data: *mut c_void) {
        let (function, stream) = (non_null(function)?, stream::or_default(on)?);
        let mut subscriber = lock(&stream.subscriber);
        let own = match &*subscriber {
            None => subscriber.insert(Subscriber::spawn()?).clone(),
            Some(own @ Subscriber { thread: None, .. }) => own.clone(),
            Some(_) => {
                let expect = "one that aclrtSubscribeReport has given no thread";
                return Err(Problem::argument(RT_STREAM_SUBSCRIBE, "stream", on, expect));
            }
        };
        drop(subscriber);
        launch(stream, own, function, data, true)
    }
}
