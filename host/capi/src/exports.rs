//! The macros that define what C sees of this library, and list it for the test of the headers.

/// What a `void *` with a length in bytes points to.
pub(crate) type Byte = u8;

/// An exported function, with its types as Rust spells them.
#[cfg(test)]
pub(crate) struct Prototype {
    pub name: &'static str,
    pub result: &'static str,
    pub parameters: &'static [&'static str],
}

/// A C record, with the offset of each field.
#[cfg(test)]
pub(crate) struct RecordLayout {
    pub name: &'static str,
    pub size_and_alignment: [usize; 2],
    pub fields: &'static [(&'static str, usize)],
}

#[cfg(test)]
inventory::collect!(Prototype);
#[cfg(test)]
inventory::collect!(RecordLayout);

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
        inventory::submit!($crate::exports::Prototype {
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

/// Defines C records with those derives, and lists their layouts.
macro_rules! records {
    ($derives:tt $($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug)]
        #[derive $derives]
        #[repr(C)]
        pub(crate) struct $name {
            $(pub $field: $type),*
        }
        $crate::exports::layout!($name { $($field),* });
    )*};
}

macro_rules! layout {
    ($name:ident { $($field:ident),* }) => {
        // The pattern makes a field that is left out a compile error.
        const _: fn($name) = |$name { $($field: _),* }| ();
        #[cfg(test)]
        inventory::submit!($crate::exports::RecordLayout {
            name: stringify!($name),
            size_and_alignment: [size_of::<$name>(), align_of::<$name>()],
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        });
    };
}

pub(crate) use {exports, layout, records, signature, unsupported};
