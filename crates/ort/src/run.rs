//! Running a session, at once or on a thread of its own.

use std::ffi::{CStr, c_char, c_void};
use std::{ptr, thread};

use cltensor::{Device, Tensor};
use ort::sys::{OrtErrorCode, OrtStatusPtr, OrtValue, RunAsyncCallbackFn};

use crate::boundary::{Argument, Handle, NonConst, Return, calls, catch_panic, read_array};
use crate::error::{Error, Result};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::value::Value;

/// An output that the caller asks for.
#[derive(Clone)]
pub struct Wanted {
    pub name: String,
    /// The value to write it into, if the caller has made one.
    pub destination: Option<Value>,
}

/// One run. Its inputs are copies, so an output may be written over one.
pub struct Request {
    pub session: Session,
    pub options: RunOptions,
    pub inputs: Vec<(String, Tensor)>,
    pub outputs: Vec<Wanted>,
}

impl Request {
    /// Gives a value for each output: its destination, or else a new one. A run that fails writes to none.
    ///
    /// # Safety
    ///
    /// The destinations are writable, and nothing else uses their elements meanwhile.
    pub unsafe fn run(self) -> Result<Vec<Value>> {
        // A model cannot be interrupted, so a termination is noticed before it and after it.
        self.options.check_not_terminated()?;
        let by_name = self.session.run(self.inputs)?;
        self.options.check_not_terminated()?;

        let mut values = Vec::new();
        for Wanted { name, destination } in &self.outputs {
            let value = Value::download(&by_name[name])?;
            if let Some(destination) = destination.as_ref().filter(|destination| !destination.matches(&value)) {
                return Err(Error::invalid(format_args!(
                    "the output {name:?} is {}, but the tensor given for it is {}",
                    value.describe(),
                    destination.describe()
                )));
            }
            values.push(value);
        }

        for (value, output) in values.iter_mut().zip(self.outputs) {
            if let Some(destination) = output.destination {
                // SAFETY: the condition is this function's own.
                unsafe { destination.copy_from(value) };
                *value = destination;
            }
        }
        Ok(values)
    }
}

/// # Safety
///
/// Both arrays have `count` elements, and each keeps the contract.
unsafe fn read_inputs(
    names: *const *const c_char,
    values: *const *const OrtValue,
    count: usize,
) -> Result<Vec<(String, Tensor)>> {
    // SAFETY: the condition is this function's own.
    let named = unsafe { read_named_values(names, values, count) }?;
    let upload = |(name, value): (String, Option<&Value>)| match value {
        Some(value) => Ok((name, value.upload(&Device::cpu())?)),
        None => Err(Error::invalid(format_args!("the input {name:?} is null"))),
    };
    named.into_iter().map(upload).collect()
}

/// # Safety
///
/// Both arrays have `count` elements, and each keeps the contract for as long as the result lives.
unsafe fn read_named_values<'a>(
    names: *const *const c_char,
    values: *const *const OrtValue,
    count: usize,
) -> Result<Vec<(String, Option<&'a Value>)>> {
    let mut named = Vec::new();
    // SAFETY: the condition is this function's own.
    unsafe {
        for (&name, &value) in read_array(names, count)?.iter().zip(read_array(values, count)?) {
            let name = <&CStr>::from_raw(name)?.to_string_lossy().into_owned();
            named.push((name, Option::from_raw(value)?));
        }
    }
    Ok(named)
}

/// The caller's array of outputs. Each slot holds a destination, or is null and waits for a new value.
struct Slots {
    start: *mut *mut OrtValue,
    count: usize,
}

impl Slots {
    /// # Safety
    ///
    /// The slots and `names` have `count` elements, and each keeps the contract.
    unsafe fn read(&self, session: &Session, names: *const *const c_char) -> Result<Vec<Wanted>> {
        // SAFETY: the condition is this function's own.
        let named = unsafe { read_named_values(names, self.start.cast(), self.count) }?;
        let wanted = |(name, destination): (String, Option<&Value>)| {
            session.check_output_name(&name)?;
            Ok(Wanted { name, destination: destination.cloned() })
        };
        named.into_iter().map(wanted).collect()
    }

    /// Runs the request, and fills the empty slots.
    ///
    /// # Safety
    ///
    /// The request's outputs were read from these slots. Nothing else uses the slots or their values meanwhile.
    unsafe fn fill(&self, request: Request) -> Result<()> {
        // SAFETY: the condition is this function's own, and there is a slot for each value.
        unsafe {
            for (index, value) in request.run()?.into_iter().enumerate() {
                let slot = self.start.add(index);
                if slot.read().is_null() {
                    slot.write(value.into_raw());
                }
            }
        }
        Ok(())
    }
}

/// Where a run on another thread leaves its outputs, and whom it tells.
struct Completion {
    slots: Slots,
    callback: unsafe extern "C" fn(*mut c_void, *mut *mut OrtValue, usize, OrtStatusPtr),
    user_data: *mut c_void,
}

// SAFETY: `RunAsync` is defined to use these on another thread, and the caller leaves them alone until the callback.
unsafe impl Send for Completion {}

impl Completion {
    /// # Safety
    ///
    /// As for [`Slots::fill`].
    unsafe fn run(self, request: Request) {
        // SAFETY: the condition is this function's own.
        let outcome = catch_panic(|| unsafe { self.slots.fill(request) });
        let (outputs, count) =
            if outcome.is_ok() { (self.slots.start, self.slots.count) } else { (ptr::null_mut(), 0) };
        let status = Return::into_raw(Ok(outcome), "RunAsync");
        // SAFETY: it is called once, with the caller's own data. It may free the slots, which are not used again.
        unsafe { (self.callback)(self.user_data, outputs, count, status) };
    }
}

impl Slots {
    /// What `Run` or `RunAsync` is asked for.
    ///
    /// # Safety
    /// `input_names` and `inputs` have `input_count` entries, and `output_names` has one for each slot.
    unsafe fn request(
        &self,
        session: &Session,
        options: Option<&RunOptions>,
        input_names: *const *const c_char,
        inputs: *const *const OrtValue,
        input_count: usize,
        output_names: *const *const c_char,
    ) -> Result<Request> {
        Ok(Request {
            session: session.clone(),
            options: options.cloned().unwrap_or_default(),
            // SAFETY: the caller vouches for the length.
            inputs: unsafe { read_inputs(input_names, inputs, input_count) }?,
            // SAFETY: likewise.
            outputs: unsafe { self.read(session, output_names) }?,
        })
    }
}

calls!(
    fn Run(
        session: NonConst<Session>,
        options: Option<&RunOptions>,
        input_names: *const *const c_char,
        inputs: *const *const OrtValue,
        input_count: usize,
        output_names: *const *const c_char,
        output_count: usize,
        outputs: *mut *mut OrtValue,
    ) -> Result<()> {
        let slots = Slots { start: outputs, count: output_count };
        // SAFETY: by the contract, the arrays have these lengths.
        let request = unsafe { slots.request(&session, options, input_names, inputs, input_count, output_names) }?;
        // SAFETY: by the contract, nothing else uses the outputs during the call.
        unsafe { slots.fill(request) }
    }

    fn RunAsync(
        session: NonConst<Session>,
        options: Option<&RunOptions>,
        input_names: *const *const c_char,
        inputs: *const *const OrtValue,
        input_count: usize,
        output_names: *const *const c_char,
        output_count: usize,
        outputs: *mut *mut OrtValue,
        callback: RunAsyncCallbackFn,
        user_data: *mut c_void,
    ) -> Result<()> {
        let callback = callback.ok_or_else(|| Error::invalid("the callback is null"))?;
        let slots = Slots { start: outputs, count: output_count };
        // SAFETY: by the contract, the arrays have these lengths.
        let request = unsafe { slots.request(&session, options, input_names, inputs, input_count, output_names) }?;
        let completion = Completion { slots, callback, user_data };
        // SAFETY: the caller of `RunAsync` keeps the outputs, and leaves them alone, until the callback.
        let run = move || unsafe { completion.run(request) };
        match thread::Builder::new().name("cltensor-ort".into()).spawn(run) {
            Ok(_detached) => Ok(()),
            Err(error) => Err(Error::new(OrtErrorCode::ORT_FAIL, format_args!("cannot start a thread: {error}"))),
        }
    }
);
