//! The program's callbacks: those queued on a stream, and those that hear of a device's state.
//!
//! A stream hands each callback to another thread when its turn comes. So one that blocks holds
//! none of the library's locks.

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use oxccl_hccl::ffi::{Str, aclError, lock, report};
use oxccl_plan::Result;

use super::event::{EventWait, Record};
use super::queue::Task;
use super::stream::{self, Stream};
use super::{
    RT_MEMORY_ALLOCATION, RT_PARAM_INVALID, RT_REPORT_TIMEOUT, RT_STREAM_NO_CB_REG,
    RT_STREAM_SUBSCRIBE, aclrtStream, one_of, timeout,
};
use crate::exports::exports;

type Function = unsafe extern "C" fn(*mut c_void);
type aclrtCallback = Option<Function>;
type aclrtHostFunc = Option<Function>;
type aclrtCallbackBlockType = u32;
type StateFunction = unsafe extern "C" fn(i32, u32, *mut c_void);
type aclrtDeviceStateCallback = Option<StateFunction>;

pub(crate) const BLOCK: aclrtCallbackBlockType = 1;

/// The callbacks that are due on each of the program's threads, by `pthread_t`.
static INBOXES: Mutex<BTreeMap<u64, Arc<CallbackQueue>>> = Mutex::new(BTreeMap::new());

/// The callbacks for a device's state, by name, each with the address that it is given.
static STATE_CALLBACKS: Mutex<BTreeMap<CString, (StateFunction, usize)>> =
    Mutex::new(BTreeMap::new());

/// Runs `change` between the callbacks for `state`, of the device with that index, and those for
/// the next `aclrtDeviceState`.
pub(super) fn announce(index: i32, state: u32, change: impl FnOnce()) {
    // A copy, as a callback may register another.
    let callbacks: Vec<_> = lock(&STATE_CALLBACKS).values().copied().collect();
    let tell = |state| {
        for &(callback, data) in &callbacks {
            // SAFETY: a program vouches for the callbacks that it registers.
            unsafe { callback(index, state, std::ptr::with_exposed_provenance_mut(data)) };
        }
    };
    tell(state);
    change();
    tell(state + 1);
}

#[derive(Debug)]
struct CallbackQueue {
    sender: Sender<HostCall>,
    receiver: Mutex<Receiver<HostCall>>,
}

fn inbox(thread: u64) -> Arc<CallbackQueue> {
    let new = || {
        let (sender, receiver) = mpsc::channel();
        Arc::new(CallbackQueue { sender, receiver: Mutex::new(receiver) })
    };
    Arc::clone(lock(&INBOXES).entry(thread).or_insert_with(new))
}

/// The thread that runs a stream's callbacks.
#[derive(Clone, Debug)]
pub(super) struct Subscriber {
    /// `None` for a thread of the library's, which ends once all its senders are gone.
    thread: Option<u64>,
    sender: Sender<HostCall>,
}

impl Subscriber {
    fn spawn() -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name("oxccl-callback".into());
        thread.spawn(move || receiver.into_iter().for_each(HostCall::run)).map_err(|error| {
            report::error(RT_MEMORY_ALLOCATION, format_args!("EI0007: {error}"))
        })?;
        Ok(Self { thread: None, sender })
    }
}

#[derive(Debug)]
struct HostCall {
    function: Function,
    /// The address that it is given.
    data: usize,
    /// Completed on drop, so that a call which is skipped also releases its stream.
    end: Arc<Record>,
}

impl HostCall {
    fn run(self) {
        // SAFETY: a program vouches for the callbacks that it launches.
        unsafe { (self.function)(std::ptr::with_exposed_provenance_mut(self.data)) };
    }
}

impl Drop for HostCall {
    fn drop(&mut self) {
        self.end.complete(Ok(()));
    }
}

/// A callback on a stream.
#[derive(Debug)]
pub(crate) struct Callback(Option<HostCall>, Sender<HostCall>);

impl Callback {
    /// Hands the call to its thread.
    pub fn post(&mut self) {
        // The send cannot fail: the receiver lives for as long as any sender.
        self.0.take().map(|call| self.1.send(call));
    }
}

fn launch(
    stream: &Stream,
    subscriber: Subscriber,
    function: Function,
    data: *mut c_void,
    blocks: bool,
) -> Result<()> {
    stream.refuse_capture()?;
    let call = HostCall { function, data: data.expose_provenance(), end: Arc::default() };
    let wait = blocks.then(|| Task::Wait(EventWait::new(Arc::clone(&call.end))));
    let callback = Task::Callback(Callback(Some(call), subscriber.sender));
    stream.push([callback].into_iter().chain(wait)).map(drop)
}

fn non_null(function: Option<Function>) -> Result<Function> {
    function.ok_or_else(|| report::null("fn"))
}

exports! { aclError, "";
    fn aclrtRegDeviceStateCallback(
        name: Str<'_>,
        callback: aclrtDeviceStateCallback,
        data: *mut c_void,
    ) {
        let (name, mut callbacks) = (name.get("regName")?, lock(&STATE_CALLBACKS));
        match callback {
            Some(_) if name.is_empty() || callbacks.contains_key(name) => {
                let name = format_args!("{name:?}");
                return Err(report::invalid(RT_PARAM_INVALID, "regName", name, "a new name"));
            }
            Some(callback) => callbacks.insert(name.into(), (callback, data.expose_provenance())),
            None => callbacks.remove(name),
        };
        Ok(())
    }

    fn aclrtSubscribeReport(thread: u64, on: aclrtStream) {
        let mut subscriber = lock(&stream::or_default(on)?.subscriber);
        if subscriber.is_some() {
            let expect = "one that has no thread for its callbacks yet";
            return Err(report::invalid(RT_STREAM_SUBSCRIBE, "stream", on, expect));
        }
        *subscriber = Some(Subscriber { thread: Some(thread), sender: inbox(thread).sender.clone() });
        Ok(())
    }

    fn aclrtUnSubscribeReport(thread: u64, on: aclrtStream) {
        let mut subscriber = lock(&stream::or_default(on)?.subscriber);
        subscriber.take_if(|subscriber| subscriber.thread == Some(thread)).map(drop).ok_or_else(|| {
            let expect = "the thread that is subscribed to the stream";
            report::invalid(RT_STREAM_SUBSCRIBE, "threadId", thread, expect)
        })
    }

    // A thread may call this before it is subscribed to any stream.
    fn aclrtProcessReport(milliseconds: i32) {
        let deadline = timeout::deadline(milliseconds)?;
        // SAFETY: it has no preconditions.
        let inbox = inbox(unsafe { libc::pthread_self() });
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let call = lock(&inbox.receiver).recv_timeout(left.unwrap_or(std::time::Duration::MAX));
        call.map(HostCall::run).map_err(|_| report::silent(RT_REPORT_TIMEOUT))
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
            report::invalid(RT_STREAM_NO_CB_REG, "stream", on, expect)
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
                return Err(report::invalid(RT_STREAM_SUBSCRIBE, "stream", on, expect));
            }
        };
        drop(subscriber);
        launch(stream, own, function, data, true)
    }
}
