//! The variables that Argo CD gives a plugin.

use serde_json::json;

use crate::{render::variables::Variables, spec::Plugin};

/// Adds what a source passes to its plugin. Every name has a prefix, so a repository cannot set
/// one such as `PATH` or `LD_PRELOAD`.
pub(super) fn with_options(mut variables: Variables, plugin: &Plugin) -> Variables {
    let env = plugin.env.iter();
    let mut added: Vec<_> =
        env.map(|of| (format!("ARGOCD_ENV_{}", of.name), variables.expand(&of.value))).collect();
    let parameters = Some(&plugin.parameters).filter(|parameters| !parameters.is_empty());
    added.push(("ARGOCD_APP_PARAMETERS".into(), json!(parameters).to_string()));
    for parameter in &plugin.parameters {
        let name = format!("PARAM_{}", escaped(&parameter.name));
        added.extend(parameter.string.iter().map(|value| (name.clone(), value.clone())));
        let keys = parameter.map.iter().flatten().map(|(key, value)| (escaped(key), value));
        let items = parameter.array.iter().flatten().enumerate();
        let parts = keys.chain(items.map(|(index, value)| (index.to_string(), value)));
        added.extend(parts.map(|(part, value)| (format!("{name}_{part}"), value.clone())));
    }
    variables.extend(added);
    variables
}

fn escaped(name: &str) -> String {
    name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_become_variables_with_argo_cds_names() {
        let parameters = json!([{"array": ["x"], "map": {"b.c": "y"}, "name": "a-1", "string": "$KUBE_VERSION"}]);
        let plugin =
            json!({"env": [{"name": "V", "value": "v$KUBE_VERSION"}], "parameters": parameters});
        let mut variables = Variables::default();
        variables.extend([("KUBE_VERSION".into(), "1.35.0".into())]);
        let variables = with_options(variables, &serde_json::from_value(plugin).unwrap());
        let expanded = variables.expand("$ARGOCD_ENV_V $PARAM_A_1 $PARAM_A_1_0 $PARAM_A_1_B_C");
        assert_eq!(expanded, "v1.35.0 $KUBE_VERSION x y");
        assert_eq!(variables.expand("$ARGOCD_APP_PARAMETERS"), parameters.to_string());
    }
}
