/* The kernel maps a program 64 KiB at a time. Code that an idle daemon does not run is kept together,
   so that it does not become resident along with its neighbours. Each function has a section with its
   mangled path in the name. A pattern that matches too much or too little costs only memory. */
SECTIONS {
  .text.elsewhere : {
    /* The other commands. */
    *(.text*nodereg*controller* .text*nodereg*explain*)
    *(.text*commands*join* .text*commands*adopt* .text*commands*nodes* .text*commands*reset*)
    *(.text*commands*settings* .text*commands*token* .text*nodereg*cli*output* .text*nodereg*cli*generate*)
    *(.text*bootstrap*discovery* .text*bootstrap*control_plane* .text*nodereg*host*kubeadm*)
    *(.text*node_pool* .text*node_summary* .text*signing_request* .text*nodereg*cluster*user*)
    /* What only they use. */
    *(.text*kube_runtime*controller* .text*kube_runtime*scheduler* .text*kube_runtime*reflector*)
    *(.text*k8s_openapi*certificates* .text*k8s_openapi*authentication* .text*rcgen* .text*yasna*)
    *(.text*clap_mangen* .text*clap_complete* .text*4roff* .text*schemars* .text*similar*)
    /* What libraries bring along. */
    *(.text*serde_saphyr* .text*granit_parser* .text*yaml_events* .text*annotate_snippets* .text*encoding_rs*)
    *(.text*regex* .text*aho_corasick* .text*jsonpath_rust* .text*4pest*)
    *(.text*addr2line* .text*gimli* .text*rustc_demangle* .text*miniz_oxide*)
  }
} INSERT AFTER .text;
