/* The kernel maps a program 64 KiB at a time. Code that the daemon never runs is kept together, so
   that it does not become resident along with its neighbours. The names are Rust's, mangled as v0. */
SECTIONS {
  .text.elsewhere : {
    *(.text*7nodereg10controller* .text*7nodereg7explain* .text*7nodereg3cli7explain*)
    *(.text*7nodereg8commands5adopt* .text*7nodereg8commands5nodes* .text*7nodereg8commands5reset*)
    *(.text*7nodereg8commands8settings* .text*7nodereg8commands5token*)
    *(.text*3api9node_pool* .text*7cluster12node_summary* .text*7cluster15signing_request*)
    *(.text*12kube_runtime10controller* .text*12kube_runtime9scheduler* .text*12kube_runtime9reflector*)
    *(.text*11clap_mangen* .text*13clap_complete* .text*4roff* .text*8schemars* .text*13granit_parser*)
    *(.text*7nodereg9bootstrap9discovery* .text*7nodereg9bootstrap13control_plane* .text*5rcgen*)
    *(.text*7nodereg8commands4join* .text*7nodereg3cli6output* .text*7nodereg3cli10join_flags* .text*7nodereg7cluster4user*)
    *(.text*7similar* .text*12serde_saphyr* .text*17annotate_snippets* .text*5yasna*)
    *(.text*14regex_automata* .text*12aho_corasick* .text*12regex_syntax* .text*13jsonpath_rust* .text*4pest*)
    *(.text*9addr2line* .text*5gimli* .text*14rustc_demangle* .text*11miniz_oxide*)
    *(.text*11k8s_openapi3api12certificates* .text*11k8s_openapi3api14authentication*)
  }
} INSERT AFTER .text;
