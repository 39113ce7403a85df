cores: all
rerun-incomplete: true
# The workflow takes a lock of its own, which does not outlive a killed run.
nolock: true
quiet: [reason, host]
