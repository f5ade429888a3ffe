//! The macros that export this library's functions, and list them for the test of the headers.

/// What a `void *` with a length in bytes points to.
pub(crate) type Byte = u8;

/// An exported function, with its types as Rust spells them.
#[cfg(test)]
pub(crate) struct Signature {
    pub name: &'static str,
    pub result: &'static str,
    pub parameters: &'static [&'static str],
}

#[cfg(test)]
inventory::collect!(Signature);

/// As [`oxccl_hccl::ffi::exports`], and lists each function's signature.
macro_rules! exports {
    (
        $result:ty, $prefix:literal;
        $(
            $(#[$attribute:meta])*
            fn $name:ident($($(#[len($len:expr)])? $argument:ident: $type:ty),* $(,)?) $body:block
        )*
    ) => {
        oxccl_hccl::ffi::exports! { $result, $prefix;
            $($(#[$attribute])* fn $name($($(#[len($len)])? $argument: $type),*) $body)*
        }
        $($crate::exports::signature!(stringify!($name), $result, $($type),*);)*
    };
}

macro_rules! signature {
    ($name:expr, $result:ty, $($type:ty),*) => {
        #[cfg(test)]
        inventory::submit!($crate::exports::Signature {
            name: $name,
            result: stringify!($result),
            parameters: &[$(stringify!($type)),*],
        });
    };
}

/// Exports functions that exist only so that programs link. The body of each is a call of `$refuse`
/// with its name.
macro_rules! unsupported {
    ($result:ty, $refuse:expr; $($name:ident($($type:ty),*);)*) => {
        // They declare no parameters, which is sound on x86-64 and AArch64, where the caller
        // removes its arguments. The types are for the test of the headers.
        oxccl_hccl::ffi::exports! { $result, ""; $(fn $name() { $refuse(stringify!($name)) })* }
        $($crate::exports::signature!(stringify!($name), $result, $($type),*);)*
    };
}

pub(crate) use {exports, signature, unsupported};
