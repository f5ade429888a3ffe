//! Loads C libraries at run time, and calls their functions. So one build runs on any version of
//! CANN, and needs none to link.

#![allow(unsafe_code)]

use std::error::Error as _;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::NonNull;

use libloading::os::unix::{self, RTLD_LOCAL};
pub use libloading::os::unix::{RTLD_LAZY, RTLD_NOW};
use oxccl_plan::Result;
use oxccl_shared::Status;

use super::{HcclResult, aclError, report};

/// A library that stays loaded for the rest of the process's life.
#[derive(Clone, Copy, Debug)]
pub struct Library(&'static unix::Library);

impl Library {
    /// Loads the library at `path`. A name with no folder is looked for on the loader's path.
    /// `binding` is [`RTLD_LAZY`] or [`RTLD_NOW`].
    ///
    /// # Safety
    ///
    /// The library's constructors are safe to run, and its functions agree with any table of
    /// [`functions`](crate::functions) that is found in it.
    pub unsafe fn open(path: impl AsRef<Path>, binding: c_int) -> Result<Self> {
        // SAFETY: this function asks the same of its caller.
        match unsafe { unix::Library::open(Some(path.as_ref()), binding | RTLD_LOCAL) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => Err(report::error(Status::OpenFile, error.source().unwrap_or(&error))),
        }
    }

    /// The program's global scope.
    pub fn program() -> Self {
        Self(Box::leak(Box::new(unix::Library::this())))
    }

    /// The address of the symbol `name`, unless it is absent or null.
    ///
    /// It is looked for in this library and those that it needs, not in the whole process. CANN
    /// puts stubs there, under the names of the functions that it lacks.
    pub fn address(self, name: &str) -> Option<*const c_void> {
        // SAFETY: any symbol is an address.
        unsafe { self.function::<NonNull<c_void>>(name) }
            .map(|address| address.as_ptr().cast_const())
    }

    /// The function `name`, found as by [`address`](Self::address).
    ///
    /// # Safety
    ///
    /// `F` is a pointer to a function with its signature.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Option<F> {
        // SAFETY: the library is never unloaded, and `F` is the symbol's type.
        unsafe { self.0.get::<Option<F>>(name) }.ok().and_then(|symbol| *symbol)
    }
}

impl HcclResult {
    /// The result of calling HCOMM's or HCCL's `function`. An error keeps its status.
    pub fn check(self, function: &str) -> Result<()> {
        match self.0 {
            0 => Ok(()),
            status => Err(report::error(status, format!("{function} failed with status {status}"))),
        }
    }
}

impl aclError {
    /// The result of calling ACL's `function`. An error has HCCL's status for a failure of ACL's.
    pub fn check(self, function: &str) -> Result<()> {
        match self.0 {
            0 => Ok(()),
            error => {
                Err(report::error(Status::Runtime, format!("{function} failed with error {error}")))
            }
        }
    }
}

/// Declares a table of a [`Library`]'s functions, all of which return one type of status. Each gets
/// a method that returns a `Result`, whose error names the function. That includes a function that
/// the library lacks.
///
/// As in an `extern` block, a function is `safe` if no arguments of its types can make it
/// misbehave.
#[macro_export]
macro_rules! functions {
    (
        $(#[$doc:meta])* $visibility:vis struct $table:ident -> $status:ty;
        $($section:ident {
            $($safety:ident fn $name:ident($($argument:ident: $type:ty),*);)*
        })*
    ) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        #[derive(Debug)]
        $visibility struct $table {
            /// Where the functions were found.
            pub library: $crate::ffi::Library,
            $($($name: Option<unsafe extern "C" fn($($type),*) -> $status>,)*)*
        }

        #[allow(dead_code, non_snake_case, clippy::too_many_arguments)]
        impl $table {
            /// Looks each function up by its name, with `suffix` after it.
            pub fn find(library: $crate::ffi::Library, suffix: &str) -> Self {
                Self { library, $($(
                    // SAFETY: the table declares the function as its header does.
                    $name: unsafe { library.function(&[stringify!($name), suffix].concat()) },
                )*)* }
            }

            /// The first function of the section `required` that the library lacks.
            pub fn missing(&self) -> Option<&'static str> {
                $($(if $crate::functions!(@is $section) && self.$name.is_none() {
                    return Some(stringify!($name));
                })*)*
                None
            }

            $($($crate::functions!(@$safety $name($($argument: $type),*));)*)*
        }
    };
    (@is required) => { true };
    (@is optional) => { false };
    (@safe $($rest:tt)*) => { $crate::functions!(@method [] $($rest)*); };
    (@unsafe $($rest:tt)*) => { $crate::functions!(@method [unsafe] $($rest)*); };
    (@method [$($safety:tt)?] $name:ident($($argument:ident: $type:ty),*)) => {
        pub $($safety)? fn $name(&self, $($argument: $type),*) -> $crate::Result<()> {
            let name = stringify!($name);
            let function = self.$name.ok_or_else(|| $crate::ffi::report::missing(name))?;
            // SAFETY: the table declares the function safe, or else this method is unsafe too.
            unsafe { function($($argument),*) }.check(name)
        }
    };
}
