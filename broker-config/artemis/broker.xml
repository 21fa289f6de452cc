<?xml version="1.0" encoding="UTF-8"?>
<!-- The committed policy for Artemis. An edit takes effect on the next run. -->
<configuration xmlns="urn:activemq">
  <core xmlns="urn:activemq:core">
    <name>ackcheck</name>

    <!-- A receipt is sent only once the journal has been synced. -->
    <persistence-enabled>true</persistence-enabled>
    <journal-type>NIO</journal-type>
    <journal-datasync>true</journal-datasync>
    <journal-sync-transactional>true</journal-sync-transactional>
    <journal-sync-non-transactional>true</journal-sync-non-transactional>
    <!-- Nanoseconds to gather writes for one sync. The default suits a spinning disk. -->
    <journal-buffer-timeout>500000</journal-buffer-timeout>
    <journal-pool-files>10</journal-pool-files>

    <!-- Replaces the stock limit, which blocks producers on a disk that is 90% full. -->
    <min-disk-free>100MB</min-disk-free>
    <!-- The analyzer would take a long freeze for a hang, and halt the broker. -->
    <critical-analyzer>false</critical-analyzer>
    <jmx-management-enabled>false</jmx-management-enabled>

    <acceptors>
      <!-- With no `protocols`, it takes all that are installed. -->
      <!-- start.sh sets both properties. Without the prefixes, /queue/NAME is not the queue NAME. -->
      <acceptor name="all">tcp://${ackcheck.bind}:${ackcheck.port}?anycastPrefix=/queue/;multicastPrefix=/topic/</acceptor>
    </acceptors>

    <security-settings>
      <security-setting match="#">
        <permission type="createAddress" roles="amq"/>
        <permission type="deleteAddress" roles="amq"/>
        <permission type="createDurableQueue" roles="amq"/>
        <permission type="deleteDurableQueue" roles="amq"/>
        <permission type="createNonDurableQueue" roles="amq"/>
        <permission type="deleteNonDurableQueue" roles="amq"/>
        <permission type="send" roles="amq"/>
        <permission type="consume" roles="amq"/>
        <permission type="browse" roles="amq"/>
        <permission type="manage" roles="amq"/>
      </security-setting>
    </security-settings>

    <address-settings>
      <address-setting match="#">
        <max-delivery-attempts>10</max-delivery-attempts>
        <redelivery-delay>200</redelivery-delay>
        <redelivery-delay-multiplier>1.0</redelivery-delay-multiplier>
        <dead-letter-address>DLQ</dead-letter-address>
        <address-full-policy>PAGE</address-full-policy>
        <auto-delete-queues>false</auto-delete-queues>
      </address-setting>
      <!-- Reading a dead letter must never use it up. -->
      <address-setting match="DLQ">
        <max-delivery-attempts>-1</max-delivery-attempts>
        <redelivery-delay>0</redelivery-delay>
      </address-setting>
    </address-settings>

    <addresses>
      <address name="DLQ">
        <anycast>
          <queue name="DLQ"/>
        </anycast>
      </address>
    </addresses>
  </core>
</configuration>
