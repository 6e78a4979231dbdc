//! Enforces the layers of `src/`, and the absence of import cycles. Test code is exempt from both.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::visit::{self, Visit};

/// The top-level modules, lowest layer first. A module may import only from lower layers.
const LAYERS: [&[&str]; 9] = [
    &["util"],
    &["config", "diagnostic", "naming", "telemetry"],
    &["amqp", "api"],
    &["rabbitmq"],
    &["kubernetes", "message", "topology"],
    &["store"],
    &["admin", "operator", "scheduler"],
    &["gateway"],
    &["cli"],
];

/// The segments of a path, such as `["store", "redis"]`.
type Segments = Vec<String>;
/// For the module of each file, the modules that it imports from.
type ImportGraph = BTreeMap<Segments, BTreeSet<Segments>>;

/// Collects the child modules of one file, and every path that its imports and its code contain.
#[derive(Default)]
struct PathVisitor {
    child_modules: Vec<String>,
    paths: Vec<Segments>,
}

impl PathVisitor {
    fn collect_use_tree(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let append = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.collect_use_tree(&append(&path.ident), &path.tree),
            syn::UseTree::Name(name) => self.paths.push(append(&name.ident)),
            syn::UseTree::Rename(rename) => self.paths.push(append(&rename.ident)),
            syn::UseTree::Glob(_) => self.paths.push(prefix.to_vec()),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.collect_use_tree(prefix, item);
                }
            }
        }
    }
}

impl Visit<'_> for PathVisitor {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.attrs.iter().any(is_test_attribute) {
            return;
        }
        assert!(
            module.content.is_none(),
            "move the inline module {} to its own file",
            module.ident
        );
        self.child_modules.push(module.ident.to_string());
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.collect_use_tree(&[], &item.tree);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {
        // The path in `pub(super)` is not an import.
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single segment names a variable or an item, even if a module has the same name.
        if path.segments.len() > 1 {
            self.paths.push(
                path.segments
                    .iter()
                    .map(|segment| segment.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }
}

fn is_test_attribute(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("cfg")
        && attribute
            .parse_args::<syn::Ident>()
            .is_ok_and(|condition| condition == "test")
}

/// Parses the file of `module` and the files of its descendants, and adds them to `files`.
fn parse_module_tree(module: Segments, files: &mut BTreeMap<Segments, PathVisitor>) {
    let base = Path::new("src").join(module.join("/"));
    let candidates = [
        base.join("lib.rs"),
        base.join("mod.rs"),
        base.with_extension("rs"),
    ];
    let file = candidates
        .iter()
        .find(|file| file.exists())
        .expect("each module has a file");
    let source = fs::read_to_string(file).expect("the file is readable");
    let mut visitor = PathVisitor::default();
    visitor.visit_file(&syn::parse_file(&source).expect("the file is valid Rust"));
    for child in &visitor.child_modules {
        parse_module_tree([&module[..], std::slice::from_ref(child)].concat(), files);
    }
    files.insert(module, visitor);
}

/// Resolves `path`, as written in `module`, from the crate root. Returns `None` if it does not
/// start at a module of this crate.
fn resolve_path(path: &[String], module: &[String], child_modules: &[String]) -> Option<Segments> {
    let (first, rest) = path.split_first()?;
    match first.as_str() {
        "crate" => Some(rest.to_vec()),
        "self" => Some([module, rest].concat()),
        "super" => {
            let level_count = path
                .iter()
                .take_while(|segment| *segment == "super")
                .count();
            Some([&module[..module.len() - level_count], &path[level_count..]].concat())
        }
        _ => child_modules
            .contains(first)
            .then(|| [module, path].concat()),
    }
}

fn build_import_graph() -> ImportGraph {
    let mut files = BTreeMap::new();
    parse_module_tree(Segments::new(), &mut files);
    files.remove(&Segments::new());
    let find_module = |path: Segments| {
        let mut prefixes = (1..=path.len()).rev().map(|length| &path[..length]);
        prefixes
            .find(|prefix| files.contains_key(*prefix))
            .map(<[String]>::to_vec)
    };
    let mut graph = ImportGraph::new();
    for (module, file) in &files {
        let paths = file
            .paths
            .iter()
            .filter_map(|path| resolve_path(path, module, &file.child_modules));
        let imports = paths
            .filter_map(find_module)
            .filter(|imported| imported != module);
        graph.insert(module.clone(), imports.collect());
    }
    graph
}

fn get_layer_index(module: &[String]) -> usize {
    let name = module[0].as_str();
    LAYERS
        .iter()
        .position(|layer| layer.contains(&name))
        .unwrap_or_else(|| panic!("add the module {name} to LAYERS"))
}

/// Returns the modules of one cycle in import order, or `None` if `graph` has no cycle.
fn find_cycle(mut graph: ImportGraph) -> Option<Vec<String>> {
    // Remove modules whose imports have all been removed. Each module that remains imports another
    // that remains.
    loop {
        let remaining: BTreeSet<_> = graph.keys().cloned().collect();
        graph.retain(|_, imports| !imports.is_disjoint(&remaining));
        if graph.len() == remaining.len() {
            break;
        }
    }
    let mut visited = Vec::new();
    let mut module = graph.keys().next()?;
    while !visited.contains(&module) {
        visited.push(module);
        module = graph[module]
            .iter()
            .find(|imported| graph.contains_key(*imported))?;
    }
    let cycle = visited.into_iter().skip_while(|earlier| *earlier != module);
    Some(cycle.map(|module| module.join("::")).collect())
}

#[test]
fn modules_import_only_from_lower_layers() {
    let mut violations = Vec::new();
    for (module, imports) in build_import_graph() {
        let layer_index = get_layer_index(&module);
        for imported in imports {
            if imported[0] != module[0] && get_layer_index(&imported) >= layer_index {
                violations.push(format!(
                    "{} imports {}",
                    module.join("::"),
                    imported.join("::")
                ));
            }
        }
    }
    assert!(
        violations.is_empty(),
        "these imports do not point to a lower layer: {violations:#?}"
    );
}

#[test]
fn imports_form_no_cycle() {
    assert_eq!(find_cycle(build_import_graph()), None);
}
