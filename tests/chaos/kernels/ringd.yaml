# The run faults on purpose, so nobody is quarantined; probations are still gone through.
kernels: []
quarantine: {caller_faults: 0, kernel_faults: 0, probation_ms: 200}
