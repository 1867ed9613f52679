//! Checks that the library's imports run downwards, as `docs/architecture.md` says.

use std::fs;
use std::path::Path;

/// From the top. A module may import only from lower layers, so no two import each other.
const LAYERS: &[&[&str]] = &[
    &["doctor"],
    &["blocks", "datagrams"],
    &["frames"],
    &["capture", "device"],
    &["place"],
    &["place::placer"],
    &["place::state"],
    &["place::stream"],
    &["place::jump", "place::learn"],
    &["place::order"],
    &["place::context"],
    &["place::astray", "place::early", "place::store"],
    &["place::backlog", "place::settings", "place::steering"],
    &[
        "place::floor",
        "place::host_drops",
        "place::queues",
        "place::roster",
        "place::trial",
        "place::waiting",
    ],
    &["place::key"],
    &["place::account", "place::grid"],
    &["place::packet"],
    &["format"],
    &["io"],
    &[
        "backend::capture",
        "backend::socket",
        "backend::xdp",
        "backend::verbs::rx",
        "backend::verbs::tx",
    ],
    &["backend::bpf", "backend::verbs::completions"],
    &[
        "backend::verbs::clock",
        "backend::verbs::mlx5",
        "backend::verbs::plain",
    ],
    &["backend::verbs::card", "backend::verbs::send_path"],
    &["backend::verbs::objects"],
    &["backend::verbs::compression_record", "backend::verbs::sys"],
    &["backend::verbs"],
    &["backend"],
    &["queue"],
    &["pieces"],
    &["memory"],
    &["host"],
    &["endpoints"],
    &["endpoint"],
    &["wire"],
    &["error"],
    &["spelling"],
];

fn is_within(path: &str, module: &str) -> bool {
    path == module || path.starts_with(&format!("{module}::"))
}

/// The innermost listed module that has `path`, and its layer.
fn locate(path: &str) -> Option<(&'static str, usize)> {
    let listed = (0..)
        .zip(LAYERS)
        .flat_map(|(layer, all)| all.iter().map(move |&one| (one, layer)));
    listed
        .filter(|(module, _)| is_within(path, module))
        .max_by_key(|(module, _)| module.len())
}

/// Why `module` may not name `path`.
fn objection(module: &str, path: &str) -> Option<&'static str> {
    let Some((from, from_layer)) = locate(module) else {
        return Some("the importer is in no layer");
    };
    let Some((to, to_layer)) = locate(path) else {
        return Some("through the crate root");
    };
    let back_end = |module: &'static str| {
        let name = module.strip_prefix("backend::")?.split("::").next();
        name.filter(|&name| name != "bpf")
    };
    let does_io = |module| is_within(module, "backend") || module == "io";
    if from != to && to_layer <= from_layer {
        Some("not from a lower layer")
    } else if back_end(from)
        .zip(back_end(to))
        .is_some_and(|(one, other)| one != other)
    {
        Some("from another back end")
    } else if (is_within(from, "place") || from == "format") && does_io(to) {
        Some("placing does no I/O")
    } else {
        None
    }
}

/// The paths in the tree that `code` starts with, such as `a::{b, c::d}`.
fn paths(code: &str) -> Vec<String> {
    let end = code
        .find(|c: char| !(c.is_alphanumeric() || "_:".contains(c)))
        .unwrap_or(code.len());
    let (stem, rest) = code.split_at(end);
    let Some(group) = rest
        .strip_prefix('{')
        .filter(|_| stem.is_empty() || stem.ends_with("::"))
    else {
        return Vec::from_iter((!stem.is_empty()).then(|| stem.into()));
    };
    let (mut depth, mut starts) = (0, vec![0]);
    for (at, c) in group.char_indices() {
        match c {
            '}' if depth == 0 => break,
            '{' => depth += 1,
            '}' => depth -= 1,
            ',' if depth == 0 => starts.push(at + 1),
            _ => {}
        }
    }
    let branches = starts
        .into_iter()
        .flat_map(|at| paths(group[at..].trim_start()));
    branches.map(|branch| format!("{stem}{branch}")).collect()
}

/// What is wrong with the paths that a module's source names. Its tests may name anything.
fn faults(module: &str, source: &str) -> Vec<String> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: Vec<_> = source
        .lines()
        .map(|line| line.split("//").next().unwrap())
        .collect();
    let code = code.join("\n");
    let starts = code
        .match_indices("crate::")
        .chain(code.match_indices("super::"));
    let mut faults = Vec::new();
    for path in starts
        .filter(|&(at, _)| !code[..at].ends_with("::") && !code[..at].ends_with("pub(in "))
        .flat_map(|(at, _)| paths(&code[at..]))
    {
        let mut absolute: Vec<_> = module.split("::").collect();
        for part in path.split("::") {
            match part {
                "crate" => absolute.clear(),
                "super" => _ = absolute.pop(),
                _ => absolute.push(part),
            }
        }
        faults.extend(
            objection(module, &absolute.join("::"))
                .map(|why| format!("{module} names {path}: {why}")),
        );
    }
    faults
}

/// Each module below `folder`, with its source.
fn modules(folder: &Path, prefix: &str) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let module = match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "tests" => continue,
            "mod" => prefix.trim_end_matches("::").to_string(),
            name => format!("{prefix}{name}"),
        };
        if path.is_dir() {
            all.extend(modules(&path, &format!("{module}::")));
        } else if path.extension().is_some_and(|kind| kind == "rs") {
            all.push((module, fs::read_to_string(path).unwrap()));
        }
    }
    all
}

#[test]
fn imports_run_downwards() {
    let all = modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "");
    assert!(all.iter().any(|(module, _)| module == "backend::verbs::rx"));
    let faults: Vec<_> = all
        .iter()
        .flat_map(|(module, source)| faults(module, source))
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_wrong_way_is_noticed() {
    for (module, source) in [
        ("backend::xdp::port", "use crate::device::Device;"),
        ("backend::socket", "fn f(layout: &crate::format::Layout) {}"),
        ("backend::socket::recv", "use super::super::xdp;"),
        (
            "backend::xdp",
            "use crate::backend::verbs::objects::Context;",
        ),
        (
            "backend::verbs::mlx5",
            "use super::completions::Completions;",
        ),
        (
            "queue::rule",
            "use crate::{\n    host::{a, b},\n    backend::{bpf},\n};",
        ),
        ("blocks", "use crate::{Error, host};"),
        ("place::store", "use crate::io::Legs;"),
        ("place::key", "use super::store::Store;"),
        ("unlisted", "use crate::error::Error;"),
    ] {
        assert_eq!(faults(module, source).len(), 1, "{module}: {source}");
    }
    let fine = "use super::Rule; // crate::Device\nuse crate::{error::Result, host};";
    assert_eq!(faults("queue::lane", fine), [""; 0]);
}
