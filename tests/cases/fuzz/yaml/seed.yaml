a: &a {x: 1.5, y: [yes, "no", 0644, 1e3, 0x1F, ~, 10s, 1.2.3.4, 12:30]}
b:
  <<: *a
  ? long
  : !!str 5
  text: |
    one
    two
  'q': "\u00a0\t"
