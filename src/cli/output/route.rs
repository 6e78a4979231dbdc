//! Renders message routes as a tree or as a Mermaid flowchart.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    printer::Printer,
    style::{BOLD, DIMMED, ERROR, PLAIN},
};
use crate::topology::inspect::route::RouteNode;

/// Prints `root` and its descendants, one per line.
pub fn print_route_tree(printer: &mut Printer, root: &RouteNode) -> Result<()> {
    print_subtree(printer, root, "", "")
}

/// `node_prefix` starts the line of `node`, and `child_prefix` starts the lines of its descendants.
fn print_subtree(
    printer: &mut Printer,
    node: &RouteNode,
    node_prefix: &str,
    child_prefix: &str,
) -> Result<()> {
    let condition = if node.when.is_empty() {
        String::new()
    } else {
        format!("{}: ", node.when)
    };
    let has_messages = node.messages.is_some_and(|count| count > 0);
    printer.print_styled(&[
        (DIMMED, node_prefix),
        (DIMMED, &condition),
        (PLAIN, &node.stop),
        (
            if has_messages { BOLD } else { DIMMED },
            &format_node_counts(node),
        ),
        (ERROR, if node.missing { "  is missing" } else { "" }),
    ])?;
    for (index, child) in node.next.iter().enumerate() {
        let is_last = index + 1 == node.next.len();
        let (branch, indent) = if is_last {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        print_subtree(
            printer,
            child,
            &format!("{child_prefix}{branch}"),
            &format!("{child_prefix}{indent}"),
        )?;
    }
    Ok(())
}

/// Returns text such as `  (2 messages, 1 consumer)`, or an empty string if `node` has no counts.
fn format_node_counts(node: &RouteNode) -> String {
    let mut counts = Vec::new();
    for (count, noun) in [(node.messages, "message"), (node.consumers, "consumer")] {
        match count {
            Some(1) => counts.push(format!("1 {noun}")),
            Some(count) => counts.push(format!("{count} {noun}s")),
            None => {}
        }
    }
    if counts.is_empty() {
        String::new()
    } else {
        format!("  ({})", counts.join(", "))
    }
}

/// Prints one flowchart. Each item of `routes_by_vhost` is a vhost and some routes in it.
pub fn print_mermaid<'a>(
    printer: &mut Printer,
    routes_by_vhost: impl IntoIterator<Item = (&'a str, &'a [RouteNode])>,
) -> Result<()> {
    printer.print_line("flowchart LR")?;
    let mut flowchart = Flowchart {
        printer,
        node_ids: HashMap::new(),
    };
    for (vhost, routes) in routes_by_vhost {
        for root in routes {
            flowchart.print_subgraph(vhost, root, None)?;
        }
    }
    Ok(())
}

struct Flowchart<'a, 'p> {
    printer: &'p mut Printer,
    /// The ID of each declared node, by vhost and label. Equal names in two vhosts are two objects.
    node_ids: HashMap<(&'a str, &'a str), usize>,
}

impl<'a> Flowchart<'a, '_> {
    /// Prints `node`, the edge to it from `parent_id`, and its descendants.
    fn print_subgraph(
        &mut self,
        vhost: &'a str,
        node: &'a RouteNode,
        parent_id: Option<usize>,
    ) -> Result<()> {
        let id = self.declare_node(vhost, node)?;
        if let Some(parent_id) = parent_id {
            let edge_label = if node.when.is_empty() {
                String::new()
            } else {
                format!("|\"{}\"|", escape_label(&node.when))
            };
            self.printer
                .print_line(&format!("  n{parent_id} -->{edge_label} n{id}"))?;
        }
        for child in &node.next {
            self.print_subgraph(vhost, child, Some(id))?;
        }
        Ok(())
    }

    /// Returns the ID of `node`, and prints its declaration if the node is new.
    fn declare_node(&mut self, vhost: &'a str, node: &'a RouteNode) -> Result<usize> {
        let key = (vhost, node.stop.as_str());
        if let Some(id) = self.node_ids.get(&key) {
            return Ok(*id);
        }
        let id = self.node_ids.len();
        self.node_ids.insert(key, id);
        let label = escape_label(&node.stop);
        // A queue is drawn as a cylinder, and any other node as a rectangle.
        let shape = if node.is_queue() {
            format!("[(\"{label}\")]")
        } else {
            format!("[\"{label}\"]")
        };
        self.printer.print_line(&format!("  n{id}{shape}"))?;
        Ok(id)
    }
}

/// Replaces each character that could be Mermaid syntax with its entity code.
fn escape_label(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_alphanumeric() || " .,-_/".contains(character) {
            escaped.push(character);
        } else {
            escaped.push_str(&format!("#{};", u32::from(character)));
        }
    }
    escaped
}
