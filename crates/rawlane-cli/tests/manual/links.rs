//! Every link in the manual leads to a file and a heading that exist, and to every page leads one.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{pages_in, root};

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut anchor = heading.trim_start_matches(['#', ' ']).to_lowercase();
        anchor.retain(|one| one.is_alphanumeric() || " -_".contains(one));
        anchor.replace(' ', "-")
    };
    let text = prose(page);
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn links_and_pages_match() {
    let manual = [pages_in("docs"), pages_in("docs/guides")].concat();
    let others = ["README.md", "CHANGELOG.md", "bench/README.md"].map(|name| root().join(name));
    let (mut broken, mut reached) = (Vec::new(), HashSet::<PathBuf>::new());
    for page in manual.iter().chain(&others) {
        let text = prose(page);
        let links = text.split("](").skip(1);
        let links = links.map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.canonicalize(),
                _ => page.with_file_name(file).canonicalize(),
            };
            match target {
                Ok(target) if anchor.is_empty() || anchors(&target).contains(&anchor.into()) => {
                    reached.insert(target);
                }
                _ => broken.push(format!("{}: {link}", page.display())),
            }
        }
    }
    let is_reached = |page: &&PathBuf| reached.contains(&page.canonicalize().unwrap());
    let orphans: Vec<_> = manual.iter().filter(|page| !is_reached(page)).collect();
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(orphans.is_empty(), "no link leads to {orphans:#?}");
}
