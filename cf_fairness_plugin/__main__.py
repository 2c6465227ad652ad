"""Audit a model on the built-in lending table: ``python -m cf_fairness_plugin``."""

import cf_fairness_plugin as cfp

if __name__ == "__main__":
    lending = cfp.datasets.make_lending()
    print("A logistic model on synthetic loan applications, with a bias planted against women.\n")
    print(
        cfp.audit(
            *lending.fit(),
            sensitive_features=lending.sensitive_features,
            favorable_label=lending.favorable_label,
            rules=lending.rules,
        )
    )
