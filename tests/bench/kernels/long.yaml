# Holds a block for 20 ms, which a reload of any kernel has to wait out.
extends: slow.yaml
id: long
params: {us: 20000}
