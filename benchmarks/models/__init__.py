"""The benchmark of whole models: public files, and those of `zoo`."""
