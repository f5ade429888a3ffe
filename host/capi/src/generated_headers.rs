//! Generates the declarations in oxccl's own C headers with cbindgen, and the lists of error kinds.
//!
//! A header's introduction and includes are written by hand. What lies between [`BEGIN`] and [`END`]
//! is each exported function that has a doc comment, and the records that those take.

use std::fs;
use std::path::Path;

use cbindgen::{Config, DocumentationStyle, Language, Style};
use oxccl::ErrorKind;
use quote::{ToTokens, format_ident, quote};
use strum::{EnumMessage, VariantArray};
use syn::fold::{self, Fold};
use syn::parse::{ParseStream, Parser};
use syn::{GenericArgument, Item, ItemFn, LitStr, PathArguments, Token, Type, parse_quote};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each header and the source of its declarations, from the root of the workspace.
const HEADERS: &[(&str, &str)] = &[
    ("host/capi/include/oxccl/algorithms.h", "host/capi/src/hccl/algorithms.rs"),
    ("host/capi/include/oxccl/stand_in.h", "host/capi/src/hcomm/queries.rs"),
    ("host/ascend/include/oxccl_ascend.h", "host/ascend/src/lib.rs"),
    ("host/python/oxccl/_torch/adapter/exports.h", "host/python/src/torch/exports.rs"),
    ("host/python/oxccl/_torch/adapter/records.h", "host/python/src/torch/records.rs"),
];

/// The types that C knows by another name.
const RENAMED: [(&str, &str); 4] = [
    ("CBool", "bool"),
    ("Options", "oxccl_group_options"),
    ("ProcessGroup", "oxccl_group"),
    ("StatusCode", "oxccl_status"),
];

/// The comments around what is generated.
const BEGIN: &str = "`make headers` generates what follows from the Rust.";
const END: &str = "The end of what is generated.";

/// Turns the boundary's pointer types into the plain pointers that they are.
struct PlainPointers;

impl Fold for PlainPointers {
    fn fold_type(&mut self, ty: Type) -> Type {
        let ty = fold::fold_type(self, ty);
        let Type::Path(path) = &ty else { return ty };
        let Some(last) = path.path.segments.last() else { return ty };
        let PathArguments::AngleBracketed(generics) = &last.arguments else { return ty };
        match (&*last.ident.to_string(), generics.args.last()) {
            ("In", Some(GenericArgument::Type(pointee))) => parse_quote!(*const #pointee),
            ("Out" | "InOut", Some(GenericArgument::Type(pointee))) => parse_quote!(*mut #pointee),
            ("Str", _) => parse_quote!(*const c_char),
            _ => ty,
        }
    }
}

/// The documented functions in one use of `exports!`, as the macro expands their signatures.
/// cbindgen can expand macros only with a nightly compiler.
fn expand(input: ParseStream<'_>) -> syn::Result<Vec<Item>> {
    let result: Type = input.parse()?;
    input.parse::<Token![,]>()?;
    let prefix = input.parse::<LitStr>()?.value();
    input.parse::<Token![;]>()?;
    let mut functions = Vec::new();
    while !input.is_empty() {
        let ItemFn { attrs, sig, .. } = input.parse()?;
        let (name, inputs) = (format_ident!("{prefix}{}", sig.ident), sig.inputs);
        if attrs.iter().any(|attribute| attribute.path().is_ident("doc")) {
            functions.push(parse_quote! {
                #(#attrs)* #[no_mangle] pub extern "C" fn #name(#inputs) -> #result {}
            });
        }
    }
    Ok(functions)
}

fn declarations(source: &str) -> String {
    let items =
        syn::parse_file(&fs::read_to_string(Path::new(ROOT).join(source)).unwrap()).unwrap().items;
    let items = items.into_iter().flat_map(|item| match item {
        Item::Macro(item) if item.mac.path.segments.last().unwrap().ident == "exports" => {
            expand.parse2(item.mac.tokens).unwrap()
        }
        Item::Struct(_) | Item::Enum(_) => vec![item],
        Item::Fn(ItemFn { ref sig, .. }) if sig.abi.is_some() => vec![item],
        _ => Vec::new(),
    });
    let items = items.map(|item| PlainPointers.fold_item(item).into_token_stream());
    let expanded = tempfile::Builder::new().suffix(".rs").tempfile().unwrap();
    fs::write(&expanded, quote!(#(#items)*).to_string()).unwrap();

    let mut config = Config::default();
    (config.language, config.style) = (Language::C, Style::Both);
    (config.no_includes, config.usize_is_size_t, config.tab_width) = (true, true, 4);
    config.documentation_style = DocumentationStyle::Doxy;
    config.export.rename = RENAMED.map(|(rust, c)| (rust.into(), c.into())).into();
    // No function of their own file takes these.
    config.export.include = vec!["TorchCall".into(), "TorchClosure".into()];
    let mut header = Vec::new();
    let builder = cbindgen::Builder::new().with_config(config).with_src(expanded.path());
    builder.generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

/// Checks that `text` is the generated part of `file`, or with `OXCCL_WRITE_HEADERS` makes it so.
fn check(file: &str, [open, close]: [&str; 2], text: &str) {
    let [begin, end] = [BEGIN, END].map(|comment| format!("{open}{comment}{close}\n"));
    let committed = fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
    let (before, rest) = committed.split_once(&begin).unwrap();
    let (_, after) = rest.split_once(&end).unwrap();
    let current = format!("{before}{begin}\n{}\n\n{end}{after}", text.trim());
    if std::env::var_os("OXCCL_WRITE_HEADERS").is_some() {
        fs::write(Path::new(ROOT).join(file), current).unwrap();
    } else {
        assert!(committed == current, "{file} is out of date: run `make headers`");
    }
}

#[test]
fn our_own_headers_are_current() {
    for (header, source) in HEADERS {
        check(header, ["/* ", " */"], &declarations(source));
    }
    let (mut c, mut python) = (String::new(), String::new());
    for &kind in ErrorKind::VARIANTS {
        let (name, meaning) = (<&str>::from(kind), kind.get_documentation().unwrap());
        assert!(kind as u32 != 8, "that is OXCCL_INTERNAL's number");
        assert!(include_str!("../../../docs/errors.md").contains(&format!("| `{kind:?}` |")));
        c += &format!("    OXCCL_{} = {}, /* {meaning} */\n", name.to_uppercase(), kind as u32);
        python += &format!("    {name:?},\n");
    }
    let group = format!(
        "typedef enum oxccl_status {{\n    OXCCL_SUCCESS = 0,\n{c}    OXCCL_INTERNAL = 8\n}} \
         oxccl_status;\n\n{}",
        declarations("host/capi/group/src/lib.rs").trim()
    );
    check("host/capi/group/include/oxccl/process_group.h", ["/* ", " */"], &group);
    let kinds = format!("Kind: TypeAlias = Literal[\n{python}]");
    check("host/python/oxccl/_errors.py", ["# ", ""], &kinds);
}
