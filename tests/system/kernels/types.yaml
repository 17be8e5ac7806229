# Every type, each changed by the handler, so that a wrong offset cannot cancel out.
id: types
source: types.cu
scope: thread
types:
  integers: {a: i8, b: i16, c: i32, d: i64, e: u8, f: u16, g: u32, h: u64}
  floats: {flag: bool, a: f16, b: f32, c: f64}
  vectors: {a: float2, b: float3, c: float4, d: double2, e: double3, f: double4}
  point: {tag: u8, at: "f32[2]"}
messages:
  - name: numbers
    request: {i: integers, f: floats, v: vectors}
    reply: {i: integers, f: floats, v: vectors}
  - name: spans
    request: {name: string, blob: bytes, path: "point[]", ends: "point[2]", wide: "double2[]"}
    reply: {name: string, blob: bytes, path: "point[]", ends: "point[2]", wide: "double2[]"}
  - name: placed
    request:
      small: u8
      far: {type: u32, offset: 32, default: 7}
    reply:
      sum: {type: u32, offset: 8}
