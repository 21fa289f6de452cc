<?xml version="1.0" encoding="UTF-8"?>
<!-- The committed policy for ActiveMQ Classic. An edit takes effect on the next run. -->
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="
         http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
         http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">

  <!-- Fills in the properties that start.sh sets. -->
  <bean class="org.springframework.context.support.PropertySourcesPlaceholderConfigurer"/>

  <!-- First, so that the management API answers by the time the messaging port does. -->
  <import resource="jetty.xml"/>

  <!-- The plugin takes no delay under a second. -->
  <redeliveryPolicy xmlns="http://activemq.apache.org/schema/core" id="redelivery"
                    maximumRedeliveries="9" initialRedeliveryDelay="1000" redeliveryDelay="1000"/>

  <!-- Without this, the first NACK makes a dead letter. -->
  <redeliveryPlugin xmlns="http://activemq.apache.org/schema/core" id="retrying"
                    fallbackToDeadLetter="true" sendToDlqIfMaxRetriesExceeded="true">
    <redeliveryPolicyMap>
      <redeliveryPolicyMap defaultEntry="#redelivery"/>
    </redeliveryPolicyMap>
  </redeliveryPlugin>

  <!-- Selectors see only the first page of a queue, so a shared one could hide some. -->
  <individualDeadLetterStrategy xmlns="http://activemq.apache.org/schema/core" id="deadLetters"
                                queuePrefix="DLQ." useQueueForQueueMessages="true"
                                processNonPersistent="true"/>

  <!-- The broker shows none of the three by itself, and the `policy` step reads them back. -->
  <bean class="org.springframework.jmx.export.MBeanExporter">
    <property name="autodetect" value="false"/>
    <property name="beans">
      <map>
        <entry key="org.apache.activemq:type=Policy,name=redelivery" value-ref="redelivery"/>
        <entry key="org.apache.activemq:type=Policy,name=retrying" value-ref="retrying"/>
        <entry key="org.apache.activemq:type=Policy,name=deadLetters" value-ref="deadLetters"/>
      </map>
    </property>
  </bean>

  <!-- The scheduler holds messages that wait for redelivery. -->
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="ackcheck"
          dataDirectory="${activemq.data}" persistent="true" schedulerSupport="true"
          advisorySupport="false">
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue=">" deadLetterStrategy="#deadLetters"/>
        </policyEntries>
      </policyMap>
    </destinationPolicy>

    <managementContext>
      <managementContext createConnector="false"/>
    </managementContext>

    <!-- A receipt is sent only once the journal has been synced. -->
    <persistenceAdapter>
      <kahaDB directory="${activemq.data}/kahadb" journalDiskSyncStrategy="always"/>
    </persistenceAdapter>

    <plugins>
      <simpleAuthenticationPlugin>
        <users>
          <authenticationUser username="ackcheck" password="ackcheck-local" groups="admins"/>
        </users>
      </simpleAuthenticationPlugin>
      <ref xmlns="http://www.springframework.org/schema/beans" bean="retrying"/>
    </plugins>

    <transportConnectors>
      <!-- It tells STOMP, OpenWire and AMQP 1.0 apart by their first bytes. -->
      <transportConnector name="all" uri="auto://${ackcheck.bind}:${ackcheck.port}"/>
    </transportConnectors>

    <shutdownHooks>
      <bean xmlns="http://www.springframework.org/schema/beans"
            class="org.apache.activemq.hooks.SpringContextHook"/>
    </shutdownHooks>
  </broker>
</beans>
