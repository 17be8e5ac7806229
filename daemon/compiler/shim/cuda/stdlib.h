/* <stdlib.h> for NVRTC, which has abs, malloc and free built in. */
