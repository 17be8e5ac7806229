# Sends its request back.
id: echo
source: echo.cu
messages:
  - name: echo
    request:
      data: bytes
    reply:
      data: bytes
