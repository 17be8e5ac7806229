# Sends its request back.
id: echo
source: echo.cu
params:
  inbox: {type: bool, default: false} # other kernels may send to it
messages:
  - name: echo
    inbox: "${inbox}"
    request:
      data: bytes
    reply:
      data: bytes
