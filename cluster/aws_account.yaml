# For CloudFormation: what ray_cluster.yaml needs in an account. Linted, and NOT LAUNCHED.
Parameters:
  YourAddress: {Type: String}
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    Properties: {BucketName: !Sub "stylefnm-${AWS::AccountId}"}
  Images:
    Type: AWS::ECR::Repository
    Properties: {RepositoryName: stylefnm, ImageTagMutability: IMMUTABLE, EmptyOnDelete: true}
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupName: stylefnm
      GroupDescription: SSH from one address
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref YourAddress}]
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: !GetAtt Nodes.GroupId, SourceSecurityGroupId: !GetAtt Nodes.GroupId, IpProtocol: "-1"}
  Run:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: [s3:ListBucket, s3:ListBucketMultipartUploads], Resource: !GetAtt Bucket.Arn}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: !Sub "${Bucket.Arn}/*"
          - {Effect: Allow, Action: [ecr:BatchGetImage, ecr:GetDownloadUrlForLayer], Resource: !GetAtt Images.Arn}
          - {Effect: Allow, Action: ecr:GetAuthorizationToken, Resource: "*"}
  Worker:
    Type: AWS::IAM::Role
    Properties:
      RoleName: stylefnm-worker
      ManagedPolicyArns: [!Ref Run]
      AssumeRolePolicyDocument:
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
          - {Effect: Allow, Action: [sts:AssumeRole, sts:TagSession], Principal: {Service: pods.eks.amazonaws.com}}
  Head:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [!Ref Run]
      AssumeRolePolicyDocument:
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}]
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: ec2:DescribeInstances, Resource: "*"}
              - {Effect: Allow, Action: iam:PassRole, Resource: !GetAtt Worker.Arn}
              - {Effect: Allow, Action: ec2:RunInstances, NotResource: "arn:aws:ec2:*:*:instance/*"}
              - Effect: Allow
                Action: ec2:RunInstances
                Resource: arn:aws:ec2:*:*:instance/*
                Condition: {StringEquals: {aws:RequestTag/ray-cluster-name: stylefnm}}
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: arn:aws:ec2:*:*:instance/*
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: arn:aws:ec2:*:*:instance/*
                Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: stylefnm}}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: stylefnm-worker, Roles: [!Ref Worker]}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: stylefnm-head, Roles: [!Ref Head]}
