configfile: config/quick.yaml
