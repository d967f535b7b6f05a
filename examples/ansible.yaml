# Joins and configures the group "workers": Debian or Ubuntu hosts that have the kubelet and a runtime.
# The first host of the group "control_plane" makes the tokens.
# Variables: endpoint (host:port), ca_hash (sha256:...), package (the deb's path on this machine).
# To upgrade the workers once the control planes are done, also give kubelet_package, such as kubelet=1.34.3-1.1.
- name: Join and configure workers
  hosts: workers
  become: true
  # One host at a time, so that a change that is rolled back stops the play at the first.
  serial: 1
  vars:
    joined: "{{ (status.stdout | from_json).phase == 'Joined' }}"
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ package }}"
        dest: /var/cache/nodereg.deb
        mode: "0644"
      register: copied

    - name: Install the package
      ansible.builtin.apt:
        deb: /var/cache/nodereg.deb
      # In check mode, a package that would be copied is not there to look at.
      when: not (ansible_check_mode and copied.changed)

    - name: Look for nodereg
      ansible.builtin.stat:
        path: /usr/bin/nodereg
      register: binary

    - name: Stop checking a host that has no nodereg to ask
      ansible.builtin.meta: end_host
      when: not binary.stat.exists

    - name: Write the configuration
      ansible.builtin.copy:
        dest: /etc/nodereg/config.yaml
        mode: "0644"
        validate: nodereg render --config %s
        # It names no cluster, so the daemon leaves the join to this play.
        content: |
          apiVersion: kubeadm.k8s.io/v1beta4
          kind: JoinConfiguration
          nodeRegistration:
            taints:
              - {key: example.com/pool, value: batch, effect: NoSchedule}
          ---
          apiVersion: nodereg.io/v1alpha1
          kind: AgentConfiguration
          labels:
            example.com/pool: batch
          kubelet:
            maxPods: 200
          tokenFile: /run/nodereg-token

    - name: Read the status
      ansible.builtin.command: nodereg status -o json
      register: status
      changed_when: false
      check_mode: false

    - name: Join
      when: not joined and not ansible_check_mode
      block:
        - name: Make a token
          ansible.builtin.command: kubeadm token create --ttl 15m
          delegate_to: "{{ groups['control_plane'][0] }}"
          register: token
          changed_when: true
          no_log: true

        - name: Write the token
          ansible.builtin.copy:
            dest: /run/nodereg-token
            content: "{{ token.stdout }}"
            mode: "0600"
          no_log: true

        - name: Join the cluster
          ansible.builtin.command: nodereg join {{ endpoint }} --discovery-token-ca-cert-hash {{ ca_hash }}
          changed_when: true
      always:
        - name: Remove the token
          ansible.builtin.file:
            path: /run/nodereg-token
            state: absent

    - name: Report a join that check mode has left out
      ansible.builtin.debug:
        msg: This host would join the cluster.
      when: not joined and ansible_check_mode
      changed_when: true

    - name: Install the new kubelet, which the next task starts
      ansible.builtin.apt:
        name: "{{ kubelet_package }}"
        allow_change_held_packages: true
        # The package must not restart the kubelet, or there is no drain and no way back.
        policy_rc_d: 101
      when: kubelet_package is defined

    - name: Apply the configuration
      ansible.builtin.command: >-
        nodereg apply -o json
        {{ '--drain --from-cluster' if kubelet_package is defined else '' }}
        {{ '--dry-run' if ansible_check_mode else '' }}
      when: joined or not ansible_check_mode
      check_mode: false
      register: applied
      changed_when: applied.rc == 0 and (applied.stdout | from_json).changed
