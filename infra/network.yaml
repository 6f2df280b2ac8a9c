AWSTemplateFormatVersion: "2010-09-09"
Description: A VPC for Mayflow's functions, their way to AWS, and one small NATS server that runs on demand. Its outputs are parameters of mayflow.yaml.

Parameters:
  # It has no default, so that no update opens a network by leaving it out.
  Network:
    Type: String
    AllowedValues: [open, closed]
    Description: Whether functions may connect to IPv6 hosts, which is free, or only to five endpoints, which are billed by the hour
  AvailabilityZone: {Type: String, Default: "", Description: "By default, the region's first. It cannot change later"}
  NatsWorkerPassword: {Type: String, NoEcho: true, AllowedPattern: "[A-Za-z0-9]{32,}", Description: Any random letters and digits}
  NatsImage: {Type: String, Default: "nats:2.11-alpine", Description: An image that has nats-server and a shell}

Conditions:
  IsOpen: !Equals [!Ref Network, open]
  IsClosed: !Equals [!Ref Network, closed]
  HasZone: !Not [!Equals [!Ref AvailabilityZone, ""]]

# One zone is enough: nothing on NATS needs to survive, and each further zone doubles the cost of the endpoints.
Resources:
  Vpc:
    Type: AWS::EC2::VPC
    Properties: {CidrBlock: 10.42.0.0/16, EnableDnsHostnames: true, EnableDnsSupport: true}

  # A closed network has these addresses too, but no route. They could not be taken away while functions hold them.
  Ipv6Block:
    Type: AWS::EC2::VPCCidrBlock
    Properties: {VpcId: !Ref Vpc, AmazonProvidedIpv6CidrBlock: true}

  PrivateSubnet:
    Type: AWS::EC2::Subnet
    DependsOn: Ipv6Block
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: 10.42.0.0/20
      Ipv6CidrBlock: !Select [0, !Cidr [!Select [0, !GetAtt Vpc.Ipv6CidrBlocks], 1, 64]]
      AvailabilityZone: !If [HasZone, !Ref AvailabilityZone, !Select [0, !GetAZs ""]]

  PrivateRoutes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: !Ref Vpc}

  PrivateRouting:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref PrivateSubnet, RouteTableId: !Ref PrivateRoutes}

  # It admits no connection from outside.
  WayOut:
    Type: AWS::EC2::EgressOnlyInternetGateway
    Condition: IsOpen
    Properties: {VpcId: !Ref Vpc}

  RouteOut:
    Type: AWS::EC2::Route
    Condition: IsOpen
    DependsOn: Ipv6Block
    Properties: {RouteTableId: !Ref PrivateRoutes, DestinationIpv6CidrBlock: "::/0", EgressOnlyInternetGatewayId: !Ref WayOut}

  # Only NATS is here, so that it can pull its image with no NAT gateway. Nothing outside may connect to it.
  PublicSubnet:
    Type: AWS::EC2::Subnet
    Properties: {VpcId: !Ref Vpc, CidrBlock: 10.42.16.0/24, AvailabilityZone: !If [HasZone, !Ref AvailabilityZone, !Select [0, !GetAZs ""]]}

  Gateway:
    Type: AWS::EC2::InternetGateway

  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties: {VpcId: !Ref Vpc, InternetGatewayId: !Ref Gateway}

  PublicRoutes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: !Ref Vpc}

  PublicRoute:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties: {RouteTableId: !Ref PublicRoutes, DestinationCidrBlock: 0.0.0.0/0, GatewayId: !Ref Gateway}

  PublicRouting:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref PublicSubnet, RouteTableId: !Ref PublicRoutes}

  FunctionGroup:
    Type: AWS::EC2::SecurityGroup
    DependsOn: Ipv6Block
    Properties:
      VpcId: !Ref Vpc
      GroupDescription: Mayflow functions
      SecurityGroupEgress: [{IpProtocol: "-1", CidrIp: 0.0.0.0/0}, {IpProtocol: "-1", CidrIpv6: "::/0"}]

  ServiceGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      VpcId: !Ref Vpc
      GroupDescription: NATS and the endpoints
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 4222, ToPort: 4222, SourceSecurityGroupId: !Ref FunctionGroup}
        # In a closed network, NATS reads its secrets through an endpoint too.
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: !GetAtt Vpc.CidrBlock}

  S3Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties: {VpcId: !Ref Vpc, ServiceName: !Sub "com.amazonaws.${AWS::Region}.s3", RouteTableIds: [!Ref PrivateRoutes]}

  LambdaEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: IsClosed
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.lambda
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  StsEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: IsClosed
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.sts
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  SecretsEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: IsClosed
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.secretsmanager
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  SsmEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: IsClosed
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.ssm
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  EcsEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Condition: IsClosed
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.ecs
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  JobTrackerSecret:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: {SecretStringTemplate: '{"user": "jobtracker"}', GenerateStringKey: password, PasswordLength: 48, ExcludePunctuation: true}

  # A parameter is free. Any task can read this one through its worker's keys, so a secret would hide it no better.
  WorkerSecret:
    Type: AWS::SSM::Parameter
    Properties: {Type: String, Value: !Sub '{"user": "worker", "password": "${NatsWorkerPassword}"}'}

  WorkerPassword:
    Type: AWS::SSM::Parameter
    Properties: {Type: String, Value: !Ref NatsWorkerPassword}

  # The name does not resolve while NATS sleeps, and resolvers remember that for as long as the SOA says.
  Namespace:
    Type: AWS::ServiceDiscovery::PrivateDnsNamespace
    Properties: {Name: mayflow.internal, Vpc: !Ref Vpc, Properties: {DnsProperties: {SOA: {TTL: 2}}}}

  NatsName:
    Type: AWS::ServiceDiscovery::Service
    Properties: {Name: nats, NamespaceId: !Ref Namespace, DnsConfig: {DnsRecords: [{Type: A, TTL: 2}]}}

  Cluster:
    Type: AWS::ECS::Cluster

  NatsLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: 14}

  NatsRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: ecs-tasks.amazonaws.com}
      Policies:
        - PolicyName: nats
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [secretsmanager:GetSecretValue]
                Resource: !Ref JobTrackerSecret
              - Effect: Allow
                Action: [ssm:GetParameters]
                Resource: !Sub arn:aws:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${WorkerPassword}
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt NatsLogs.Arn

  NatsTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "256"
      Memory: "512"
      ExecutionRoleArn: !GetAtt NatsRole.Arn
      ContainerDefinitions:
        - Name: nats
          Image: !Ref NatsImage
          User: "65534"
          # Whoever may publish to a tracker can run code there, so a worker may send only its heartbeats.
          EntryPoint:
            - sh
            - -ec
            - |
              configuration=$(mktemp)
              cat >"$configuration" <<END
              authorization {
                users: [
                  {user: jobtracker, password: "$JOBTRACKER_PASSWORD"}
                  {user: worker, password: "$WORKER_PASSWORD", permissions: {
                    publish: ["mayflow.*.heartbeat"]
                    subscribe: ["mayflow.*.leader", "mayflow.*.tracker.>"]
                  }}
                ]
              }
              END
              exec nats-server -c "$configuration"
          Secrets:
            - {Name: JOBTRACKER_PASSWORD, ValueFrom: !Sub "${JobTrackerSecret}:password::"}
            - {Name: WORKER_PASSWORD, ValueFrom: !Ref WorkerPassword}
          LogConfiguration:
            LogDriver: awslogs
            Options: {awslogs-group: !Ref NatsLogs, awslogs-region: !Ref AWS::Region, awslogs-stream-prefix: nats}

  Nats:
    Type: AWS::ECS::Service
    DependsOn: [PublicRoute, PublicRouting]
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref NatsTask
      LaunchType: FARGATE
      # The JobTracker sets it.
      DesiredCount: 0
      DeploymentConfiguration:
        # Two servers that are not clustered would split the functions between them.
        MinimumHealthyPercent: 0
        MaximumPercent: 100
        DeploymentCircuitBreaker: {Enable: true, Rollback: false}
      AvailabilityZoneRebalancing: DISABLED
      ServiceRegistries: [{RegistryArn: !GetAtt NatsName.Arn}]
      NetworkConfiguration:
        AwsvpcConfiguration: {Subnets: [!Ref PublicSubnet], SecurityGroups: [!Ref ServiceGroup], AssignPublicIp: ENABLED}

Outputs:
  NatsUrl: {Value: "nats://nats.mayflow.internal:4222"}
  NatsSecretArn: {Value: !Ref JobTrackerSecret}
  NatsWorkerSecretArn: {Value: !Sub "arn:aws:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${WorkerSecret}"}
  NatsServiceArn: {Value: !Ref Nats}
  SubnetIds: {Value: !Ref PrivateSubnet}
  SecurityGroupIds: {Value: !Ref FunctionGroup}
  Ipv6: {Value: !If [IsOpen, "true", "false"]}
